"""One table of an import: what it holds already, what is left to write, and the commit."""

import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import lance
import pyarrow as pa
from lance.fragment import FragmentMetadata

from lancefeed_core.messages import quoted
from lancefeed_server.storage import files
from lancefeed_server.storage.history import REPLACED_KEY
from lancefeed_server.writing.commits import retrying
from lancefeed_server.writing.importing import commit, journal, ledger, sorting
from lancefeed_server.writing.importing.journal import Journal, Plan, Written
from lancefeed_server.writing.importing.ledger import Entry
from lancefeed_server.writing.importing.streams import File


@dataclass(frozen=True)
class Outcome:
    dest: str
    schema: pa.Schema
    rows: int = 0
    size: int = 0
    skipped: Sequence[str] = ()
    reused_parts: int = 0
    held_files: int = 0
    replaced_files: int = 0
    classes: Counter[str | None] = field(default_factory=Counter)  # with their new rows
    null_columns: Sequence[str] = ()  # in all the new rows


@dataclass(frozen=True)
class Request:
    """What the command asks of each of its tables."""

    appends: bool
    replaces: bool
    functions: list[Any]  # each one's name, version and arguments
    has_metadata: bool
    identity_of: Callable[[Sequence[File]], dict[str, Any]]


class Target:
    def __init__(
        self, dest: str, given: Sequence[File], request: Request, check_lock: Callable[[], None]
    ) -> None:
        self.dest, self.journal, self._check_lock = dest, Journal(dest), check_lock
        self.table, self.plan, self._request = table_at(dest), self.journal.plan(), request
        self.finished = self.journal.finished() if self.plan else {}
        self.ledger = ledger.Ledger.read(dest, self.table)
        self.outcome: Outcome | None = None
        self.files, self._held, self._sorted = list(given), 0, sorting.Sorted()
        if self.plan and self.plan.id in self.ledger.imports:  # It was killed after its commit.
            if self.plan.identity == request.identity_of(given):
                self.outcome = self._finish(len(self.finished))
                return
            self._forget_plan()
        self._check_dest()
        self._sorted = sorting.sort(given, self.ledger.entries.values(), request.has_metadata)
        self._check_changes()
        wanted = {*self._sorted.new, *self._sorted.changed}
        self.files = [file for file in given if file in wanted]
        self.identity, self._held = request.identity_of(self.files), len(given) - len(self.files)
        if self.plan and not self._can_go_on(self.plan):
            self.start_over()
        if self.table is not None and not self.files:
            if self._sorted.moved:
                self._commit(self.table.schema)
            self.outcome = Outcome(dest, self.table.schema, held_files=self._held)

    def begin(
        self, source: pa.Schema, schema: pa.Schema, written: Sequence[str], is_proposed: bool
    ) -> None:
        """Records the plan of the import.

        `schema` has any new columns last, and the rows will have values for those `written`.
        """
        if self.table is not None and (new := list(schema)[len(self.table.schema) :]):
            self.table.add_columns(pa.schema(new))
        if not self.plan:
            layout, own_id = _layout(self.table), secrets.token_hex(8)
            self.plan = Plan(self.identity, source, own_id, layout, list(written), is_proposed)
            self.journal.begin(self.plan)

    def start_over(self) -> None:
        """Discards the unfinished import.

        Beside a table, Lance's own clean-up removes the data files that were written.
        """
        if self.table is None:
            files.remove(f"{self.dest}/data", is_folder=True)
        self._forget_plan()

    def commit(self, schema: pa.Schema, reused: int) -> Outcome:
        is_new = self.table is None
        self._commit(schema)
        stems = self._stems
        for name, info in files.listing(f"{self.dest}/data", False).items() if is_new else ():
            if _stem(name) not in stems:  # of a part that was killed
                files.remove(f"{self.dest}/data/{name}", is_folder=not info.is_file)
        return self._finish(reused)

    @retrying
    def _commit(self, schema: pa.Schema) -> None:
        self._check_lock()
        dest, now, found = self.dest, table_at(self.dest), self._sorted
        if self.table is None and now is not None:
            raise FileExistsError(f"something else has made a table at {quoted(dest)} meanwhile")
        is_as_planned = not self.plan or (
            _layout(now) == self.plan.layout and self._has_its_files()
        )
        if not is_as_planned or (now is not None and ledger.page_of(now) != self.ledger.page):
            raise RuntimeError(f"{quoted(dest)} was changed or cleaned up meanwhile: run it again")
        replaced = list(found.changed.values())
        page = self.ledger.write_page(
            self.plan.id if self.plan else "",
            self.plan.columns if self.plan else [],
            self._request.functions if self._fragments else self.ledger.functions,
            [*found.moved.values(), *self._entries(commit.next_row_id(now))],
            [*found.moved, *found.outdated, *replaced],
        )
        notes = {ledger.PAGE_KEY: page.encode()} | ({REPLACED_KEY: b"true"} if replaced else {})
        if now is None:
            self.table = commit.created(dest, schema, self._fragments, notes)
        else:
            self.table = commit.extended(dest, now, self._fragments, replaced, notes)

    def _entries(self, first_id: int | None) -> Iterator[Entry]:
        """Builds the ledger's entries for the new files.

        The files' rows follow each other, and Lance numbers them as they come.
        """
        rows = self._rows_by_file
        for entry in (Entry(*each) for done in self._done for each in done.entries):
            yield entry._replace(rows=rows[entry.location], first_id=first_id)
            first_id = None if first_id is None else first_id + rows[entry.location]

    def _check_dest(self) -> None:
        dest, own = self.dest, {journal.FOLDER, ledger.FOLDER}
        if self.table is not None and not self._request.appends:
            raise FileExistsError(f"{quoted(dest)} is a table already: to add to it, pass --append")
        if self.table is None and not self.plan and {*files.listing(dest, False)} - own:
            raise holds_other_files(dest)

    def _check_changes(self) -> None:
        was, now, found = self.ledger.functions, self._request.functions, self._sorted
        if (found.new or found.changed) and was not in (None, now):
            raise ValueError(
                f"--append: the table's rows were made by the functions {was}, and these would be "
                f"by {now}. Give the same --transform, or import into a new table"
            )
        for file, entry in found.changed.items():
            if not self._request.replaces:
                where = "" if entry.location == file.location else f" from {quoted(entry.location)}"
                raise ValueError(
                    f"{quoted(file.location)} has changed since it was imported{where}. To put its "
                    "rows in place of those that it gave then, add --replace. If they are all new "
                    "rows, give the file a name of its own"
                )
        if self.table is not None and found.changed:
            oldest = min(
                found.changed.values(), key=lambda e: -1 if e.first_id is None else e.first_id
            )
            commit.check_replaceable(self.table, oldest)

    def _can_go_on(self, plan: Plan) -> bool:
        changed = [key for key, value in self.identity.items() if plan.identity.get(key) != value]
        # Under cron there is nobody to ask, and a proposal's parts are cheap to write again.
        if changed and self.finished and not (self._request.appends or plan.is_proposed):
            raise ValueError(
                f"an unfinished import into this table had other {' and '.join(changed)}. Run it "
                f"as it was, or delete {quoted(self.dest)} to start afresh"
            )
        return not changed and plan.layout == _layout(self.table) and self._has_its_files()

    def _has_its_files(self) -> bool:
        return self._stems <= {*map(_stem, files.listing(f"{self.dest}/data", False))}

    def _forget_plan(self) -> None:
        self.journal.remove()
        self.plan, self.finished = None, {}

    def _finish(self, reused: int) -> Outcome:
        assert self.table is not None
        self.journal.remove()
        stems, stored = self._stems, files.listing(f"{self.dest}/data", True)  # with blobs' files
        rows, classes = self._rows_by_file, Counter[str | None]()
        for file in self.files:
            classes[file.label] += rows[file.location]
        filled = {name for done in self._done for name in done.filled_columns}
        return Outcome(
            self.dest,
            self.table.schema,
            rows=rows.total(),
            size=sum(info.size for name, info in stored.items() if _stem(name) in stems),
            skipped=[line for done in self._done for line in done.skipped],
            reused_parts=reused,
            held_files=self._held,
            replaced_files=len(self._sorted.changed),
            classes=classes,
            null_columns=[
                name for name in self.table.schema.names if name not in filled and rows.total()
            ],
        )

    @property
    def _done(self) -> list[Written]:
        return [self.finished[number] for number in sorted(self.finished)]

    @property
    def _rows_by_file(self) -> Counter[str]:
        rows: Counter[str] = Counter()
        for done in self._done:
            rows.update(done.rows)
        return rows

    @property
    def _fragments(self) -> list[FragmentMetadata]:
        return [FragmentMetadata.from_json(text) for done in self._done for text in done.fragments]

    @property
    def _stems(self) -> set[str]:
        return {_stem(file.path) for fragment in self._fragments for file in fragment.files}


def table_at(dest: str) -> lance.LanceDataset | None:
    return lance.dataset(dest) if files.listing(f"{dest}/_versions", False) else None


def holds_other_files(dest: str) -> FileExistsError:
    return FileExistsError(
        f"{quoted(dest)} holds other files. The last argument names the new table"
    )


def _stem(name: str) -> str:
    return re.split("[./]", name)[0]


def _layout(table: lance.LanceDataset | None) -> str:
    """Describes the table's columns by their numbers.

    Data files know their columns by number, so parts fit only a table with the same ones.
    """

    def numbers(fields: Any) -> list:
        return [[each.id(), each.name(), numbers(each.children())] for each in fields]

    return "" if table is None else repr([numbers(table.lance_schema.fields()), table.schema.types])
