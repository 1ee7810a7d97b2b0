"""The rows and columns that Lance gives."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ascends, distinct_and_places
from lancefeed_core.columns.schemas import Columns
from lancefeed_server.rows.rows import Rows, Summary, Wanted
from lancefeed_server.storage.plan import Plan
from lancefeed_server.storage.selection import Selection


class Stored(Rows):
    def __init__(self, plan: Plan, selection: Selection | None) -> None:
        self._plan, self._selection = plan, selection

    @property
    def key(self) -> str:
        return self._plan.digest

    @property
    def summary(self) -> Summary:
        return Summary()

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def count(self) -> int:
        return self._selection.rows if self._selection else self.plan.snapshot.rows

    @property
    def columns(self) -> Columns:
        return self.plan.columns

    @property
    def window_rows(self) -> int:
        return self.plan.snapshot.window_rows

    def places(self, numbers: Indices) -> Indices:
        if not self._selection:
            return numbers
        if ascends(numbers):
            return self._selection.offsets(numbers)
        distinct, places = distinct_and_places(numbers)
        return self._selection.offsets(distinct)[places]

    def numbers_at(self, places: Indices) -> Indices:
        """Returns the numbers of the rows at these ascending places."""
        return self._selection.numbers(places) if self._selection else places

    @property
    def selection(self) -> Selection | None:
        return self._selection

    def origins(self, numbers: Indices) -> tuple[Indices, Indices]:
        return np.arange(len(numbers)), self.places(numbers)

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        return self.plan.read(self.places(wanted.numbers), wanted.batch_rows, wanted.gap_rows)
