"""Rows of different lengths."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `values[row_splits[i]:row_splits[i + 1]]`.

    Attributes:
        values: The items of all rows, end to end: an array, or another `Ragged`.
        row_splits: int64: zero, then where each row ends.
    """

    values: Any
    row_splits: Any

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, index: int | slice) -> Any:
        """One row, or consecutive ones."""
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return self.values[self.row_splits[rows] : self.row_splits[rows + 1]]
        if rows.step != 1:
            raise ValueError("a slice of a Ragged cannot have a step")
        splits = self.row_splits[rows.start : rows.start + len(rows) + 1]
        return Ragged(self.values[splits[0] : splits[-1]], splits - splits[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def to_list(self) -> list:
        """The rows as nested Python lists."""
        values = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.row_splits.tolist())]
