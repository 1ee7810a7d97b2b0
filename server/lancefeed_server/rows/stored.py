"""`filter`, `random_split` and `select`: what is handed down to Lance."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from lancefeed_core.columns.schemas import Columns
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.sample import Sample
from lancefeed_core.query.select import Select
from lancefeed_server.rows.direct import Direct
from lancefeed_server.rows.kept import LOOKED_UP, SCANNED, Kept
from lancefeed_server.rows.relation import Relation, Renamed
from lancefeed_server.rows.resources import Resources
from lancefeed_server.rows.rest import Rest
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.sample import sampled
from lancefeed_server.rows.selected import Stored
from lancefeed_server.sql.scope import Renaming, resolve
from lancefeed_server.storage.plan import Among, Condition, Output, Plan, Query, readable
from lancefeed_server.storage.selection import Selection, matching
from lancefeed_server.storage.snapshot import Snapshot


class TableRelation(Relation):
    """Has the table's own rows, perhaps with columns that were looked up for them."""

    @property
    @abstractmethod
    def numbered(self) -> "StoredRelation": ...

    @property
    @abstractmethod
    def outputs(self) -> Columns:
        """Returns its columns, for which it reads nothing."""

    @abstractmethod
    def filtered(self, clause: Clause, renamed: Renamed) -> "TableRelation": ...

    @abstractmethod
    def narrowed(self, names: Sequence[str]) -> "TableRelation": ...

    @abstractmethod
    def among(self, key: str, selection: Selection) -> "TableRelation":
        """Returns the relation with only those of its rows. `key` stands for them."""

    def stored_name(self, name: str, call: str) -> str:
        """Gives what `numbered` calls that column. Raises if storage does not have it."""
        return name

    def holding_values_of(self, name: str) -> Rows:
        """Gives rows of one column that has each of that column's values, and perhaps more."""
        return self.narrowed([name]).rows()


@dataclass(frozen=True)
class StoredRelation(TableRelation):
    resources: Resources
    snapshot: Snapshot
    clauses: tuple[Clause | Renaming | Among, ...] = ()
    # Columns that hold the rows' ids, each in place of a stored blob that is read by range.
    by_range: tuple[tuple[str, str], ...] = ()
    rest: Rest | None = None  # of an epoch that began on other rows
    selections: tuple[tuple[Among, Selection], ...] = ()  # for those among the clauses
    is_looked_up: bool = False  # so its rows are wanted at random, and many times

    @property
    def numbered(self) -> "StoredRelation":
        return self

    @property
    def outputs(self) -> Columns:
        return self.plan().columns

    def among(self, key: str, selection: Selection) -> "StoredRelation":
        selections = *self.selections, (Among(key), selection)
        return replace(self, clauses=(*self.clauses, Among(key)), selections=selections)

    def selected(self, clause: Select) -> "StoredRelation":
        return replace(self, clauses=(*self.clauses, clause))

    def filtered(self, clause: Clause, renamed: Renamed) -> "StoredRelation":
        own = Renaming(clause, tuple(sorted(renamed.items()))) if renamed else clause
        return replace(self, clauses=(*self.clauses, own))

    def narrowed(self, names: Sequence[str]) -> "StoredRelation":
        return self.selected(Select.of(names))

    @property
    def unsampled(self) -> "StoredRelation | None":
        """Returns the relation with the rows that `random_split` has left out, if it has."""
        kept = tuple(each for each in self.clauses if not isinstance(each, Sample))
        return None if kept == self.clauses else replace(self, clauses=kept)

    def rows(self) -> Rows:
        stored, store = self.stored(), self.resources.store
        rows: Rows = Direct(stored) if stored.plan.long_columns else stored
        if not store:
            return rows
        measure, overreach = (
            partial(self.resources.row_bytes, rows),
            LOOKED_UP if self.is_looked_up else SCANNED,
        )
        return Kept(rows, store, measure, overreach, is_mapped_already=rows is not stored)

    def stored(self) -> Stored:
        """Returns the rows as storage gives them, without the store."""
        plan = self.plan()
        return Stored(plan, self._selection(plan.query.filters))

    def plan(self) -> Plan:
        def made() -> tuple[Plan, int]:
            query = resolve(self.snapshot, self.clauses)
            ids = {name: Output("_rowid", blob=stored) for name, stored in self.by_range}
            outputs = {name: ids.get(name, output) for name, output in query.outputs.items()}
            plan = self._plan_of(replace(query, outputs=outputs))
            return plan, plan.nbytes

        return self.resources.plans.get((self.snapshot, self.clauses, self.by_range), made)

    def columns(self, outputs: dict[str, Output]) -> Stored:
        """Returns stored values of each of these rows, whatever their names have been made to
        mean."""
        filters = self.plan().query.filters
        plan = self._plan_of(Query(filters, readable(self.snapshot, outputs)))
        return Stored(plan, self._selection(filters))

    def _plan_of(self, query: Query) -> Plan:
        return Plan.of(self.snapshot, query, self.resources.allow_outside)

    def _selection(self, filters: tuple[Condition, ...]) -> Selection | None:
        snapshot, results = self.snapshot, self.resources.results
        if not filters:
            return None
        if found := results.find((snapshot.identity, filters)):
            return found
        if isinstance(last := filters[-1], Among):
            return dict(self.selections)[last]
        earlier = self._selection(filters[:-1])

        def select() -> Selection:
            if isinstance(last, str):
                matches = matching(snapshot, last)
                return matches.within(earlier) if earlier else matches
            by = self._plan_of(Query((), {"by": last.by or Output("_rowid")}))
            return Selection(sampled(Stored(by, earlier), last))

        return results.get((snapshot.identity, filters), snapshot.rows // 4, select)
