"""A relation is a query's rows before anything has been read, as in a database's planner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from lancefeed_core.query.clause import Clause
from lancefeed_server.rows.rows import Rows

Renamed = Mapping[str, str]  # from the names that a filter uses to those that the rows have


class Relation(ABC):
    """Later clauses may still want fewer rows or columns of it, so it has read nothing yet."""

    @abstractmethod
    def rows(self) -> Rows:
        """Goes through the table if it must. After this, reading waits for no plan."""

    @abstractmethod
    def filtered(self, clause: Clause, renamed: Renamed) -> "Relation":
        """Returns the relation with a filter handed down to storage."""

    def narrowed(self, names: Sequence[str]) -> "Relation":
        """Returns a relation that has at least these columns."""
        return self

    @property
    def numbered(self) -> "Relation":
        """Returns the stored rows or the packed ones that give these their numbers."""
        return self

    def check_keys(self) -> None:  # noqa: B027 (most have none)
        """Raises if a join would fail on some row. Only a plan takes that pass."""
