"""`filter`, `random_split` and `select`: what is handed down to Lance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.sample import Sample
from lancefeed_core.query.select import Select
from lancefeed_server.cache.disk import DiskCache
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.cached import Cached
from lancefeed_server.rows.direct import Direct
from lancefeed_server.rows.draft import Draft, Renamed
from lancefeed_server.rows.resident import Resident
from lancefeed_server.rows.rest import Rest
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.sample import sampled
from lancefeed_server.rows.selected import Stored
from lancefeed_server.rows.supplies import Supplies
from lancefeed_server.sql.scope import Renaming, resolve
from lancefeed_server.storage.plan import Output, Plan, Query, Share, readable
from lancefeed_server.storage.selection import Selection, matching
from lancefeed_server.storage.sizes import fixed_width
from lancefeed_server.storage.snapshot import Snapshot


@dataclass(frozen=True)
class StoredDraft(Draft):
    supplies: Supplies
    snapshot: Snapshot
    clauses: tuple[Clause | Renaming, ...] = ()
    # Columns that hold the rows' ids, each in place of a stored blob that is read by range.
    by_range: tuple[tuple[str, str], ...] = ()
    rest: Rest | None = None  # of an epoch that began on other rows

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
        stored, disk = self.stored(), self.supplies.disk
        rows = Direct(stored) if stored.plan.long_columns else stored
        return Resident(self._cached(rows, disk) if disk else rows, self.supplies.residents)

    def _cached(self, rows: Rows, disk: DiskCache) -> Rows:
        widths = list(map(fixed_width, rows.columns.wire.types))
        row_bytes = max(1, sum(widths), 0 if all(widths) else self.snapshot.stored_row_bytes)
        return Cached(Arranged(rows), disk, row_bytes)

    def stored(self) -> Stored:
        """Without the disk cache."""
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

    def _selection(self, filters: tuple[str | Share, ...]) -> Selection | None:
        snapshot, results = self.snapshot, self.supplies.results
        if not filters:
            return None
        if found := results.find((snapshot.identity, filters)):
            return found
        earlier, last = self._selection(filters[:-1]), filters[-1]

        def select() -> Selection:
            if isinstance(last, str):
                matches = matching(snapshot, last)
                return matches.within(earlier) if earlier else matches
            by = self._plan_of(Query((), {"by": last.by or Output("_rowid")}))
            return Selection(sampled(Stored(by, earlier), last))

        return results.get((snapshot.identity, filters), snapshot.rows // 4, select)
