"""What a clause is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from lancefeed_core.query.description import Description
from lancefeed_wire.v1 import lancefeed_pb2 as pb


class Clause(ABC):
    """One step of a query. lancefeed.proto defines each, under its name in lower case."""

    call: ClassVar[str]  # as users write it
    is_slow_to_plan: ClassVar[bool] = False
    is_filter: ClassVar[bool] = False  # it leaves rows out, by their stored values
    is_measure: ClassVar[bool] = False  # it tells a stage something of their stored values
    ends_sql: ClassVar[bool] = False  # later selects can only pick and rename what it gives
    remakes_rows: ClassVar[bool] = False  # so nothing can be looked up for them afterwards

    @property
    def written_call(self) -> str:
        """Returns the call that the user wrote to get this clause."""
        return self.call

    @property
    def goes_to_storage(self) -> bool:
        """Tells whether the clause sees stored values wherever it stands."""
        return self.is_filter or self.is_measure

    @property
    def texts(self) -> Sequence[str]:
        """Returns the SQL and the names by which it decides the rows."""
        return ()

    @classmethod
    @abstractmethod
    def from_proto(cls, body: Any) -> "Clause": ...

    @abstractmethod
    def to_proto(self) -> pb.Clause: ...

    @abstractmethod
    def add_to(self, description: Description) -> None:
        """Adds its line to the description, and whatever a state must agree on."""

    def check_after(self, earlier: Sequence["Clause"]) -> None:
        """Raises if it cannot follow these."""
        for each in earlier:
            each.check_before(self)

    def check_rows_are_stored(self, earlier: Sequence["Clause"]) -> None:
        if remaking := next((each for each in earlier if each.remakes_rows), None):
            raise ValueError(
                f"{self.call} works on stored rows: put it before {remaking.written_call}"
            )

    def check_before(self, later: "Clause") -> None:  # noqa: B027 (most allow anything)
        """Raises if that cannot follow it."""
