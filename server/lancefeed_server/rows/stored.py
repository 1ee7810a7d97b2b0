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
from lancefeed_server.rows.draft import Draft, Renamed
from lancefeed_server.rows.kept import LOOKED_UP, SCANNED, Kept
from lancefeed_server.rows.rest import Rest
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.sample import sampled
from lancefeed_server.rows.selected import Stored
from lancefeed_server.rows.supplies import Supplies
from lancefeed_server.sql.scope import Renaming, resolve
from lancefeed_server.storage.plan import Among, Condition, Output, Plan, Query, readable
from lancefeed_server.storage.selection import Selection, matching
from lancefeed_server.storage.snapshot import Snapshot


class TableDraft(Draft):
    """Its rows are the table's own, perhaps with columns that were looked up for them."""

    @property
    @abstractmethod
    def numbered(self) -> "StoredDraft": ...

    @property
    @abstractmethod
    def outputs(self) -> Columns:
        """Its columns, for which it reads nothing."""

    @abstractmethod
    def filtered(self, clause: Clause, renamed: Renamed) -> "TableDraft": ...

    @abstractmethod
    def narrowed(self, names: Sequence[str]) -> "TableDraft": ...

    @abstractmethod
    def among(self, key: str, selection: Selection) -> "TableDraft":
        """With only those of its rows. `key` stands for them."""

    def stored_name(self, name: str, call: str) -> str:
        """Gives what `numbered` calls that column. Raises if storage does not have it."""
        return name

    def holding_values_of(self, name: str) -> Rows:
        """Gives rows of one column that has each of that column's values, and perhaps more."""
        return self.narrowed([name]).rows()


@dataclass(frozen=True)
class StoredDraft(TableDraft):
    supplies: Supplies
    snapshot: Snapshot
    clauses: tuple[Clause | Renaming | Among, ...] = ()
    # Columns that hold the rows' ids, each in place of a stored blob that is read by range.
    by_range: tuple[tuple[str, str], ...] = ()
    rest: Rest | None = None  # of an epoch that began on other rows
    selections: tuple[tuple[Among, Selection], ...] = ()  # for those among the clauses
    is_looked_up: bool = False  # so its rows are wanted at random, and many times

    @property
    def numbered(self) -> "StoredDraft":
        return self

    @property
    def outputs(self) -> Columns:
        return self.plan().columns

    def among(self, key: str, selection: Selection) -> "StoredDraft":
        selections = *self.selections, (Among(key), selection)
        return replace(self, clauses=(*self.clauses, Among(key)), selections=selections)

    def selected(self, clause: Select) -> "StoredDraft":
        return replace(self, clauses=(*self.clauses, clause))

    def filtered(self, clause: Clause, renamed: Renamed) -> "StoredDraft":
        own = Renaming(clause, tuple(sorted(renamed.items()))) if renamed else clause
        return replace(self, clauses=(*self.clauses, own))

    def narrowed(self, names: Sequence[str]) -> "StoredDraft":
        return self.selected(Select.of(names))

    @property
    def unsampled(self) -> "StoredDraft | None":
        """With the rows that `random_split` has left out, if it has."""
        kept = tuple(each for each in self.clauses if not isinstance(each, Sample))
        return None if kept == self.clauses else replace(self, clauses=kept)

    def rows(self) -> Rows:
        stored, store = self.stored(), self.supplies.store
        rows: Rows = Direct(stored) if stored.plan.long_columns else stored
        if not store:
            return rows
        measure, overreach = (
            partial(self.supplies.row_bytes, rows),
            LOOKED_UP if self.is_looked_up else SCANNED,
        )
        return Kept(rows, store, measure, overreach, is_mapped_already=rows is not stored)

    def stored(self) -> Stored:
        """Without the store."""
        plan = self.plan()
        return Stored(plan, self._selection(plan.query.filters))

    def plan(self) -> Plan:
        def made() -> tuple[Plan, int]:
            query = resolve(self.snapshot, self.clauses)
            ids = {name: Output("_rowid", blob=stored) for name, stored in self.by_range}
            outputs = {name: ids.get(name, output) for name, output in query.outputs.items()}
            plan = self._plan_of(replace(query, outputs=outputs))
            return plan, plan.nbytes

        return self.supplies.plans.get((self.snapshot, self.clauses, self.by_range), made)

    def columns(self, outputs: dict[str, Output]) -> Stored:
        """Stored values of each of these rows, whatever their names have been made to mean."""
        filters = self.plan().query.filters
        plan = self._plan_of(Query(filters, readable(self.snapshot, outputs)))
        return Stored(plan, self._selection(filters))

    def _plan_of(self, query: Query) -> Plan:
        return Plan.of(self.snapshot, query, self.supplies.allow_outside)

    def _selection(self, filters: tuple[Condition, ...]) -> Selection | None:
        snapshot, results = self.snapshot, self.supplies.results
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
