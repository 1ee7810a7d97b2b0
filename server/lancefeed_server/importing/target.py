"""One table of an import: what it holds already, what is left to write, and the commit."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lance
import pyarrow as pa
from lance.fragment import FragmentMetadata

from lancefeed_core.messages import quoted
from lancefeed_server.importing import files, journal, ledger
from lancefeed_server.importing.files import File
from lancefeed_server.importing.journal import Journal, Plan, Written


@dataclass(frozen=True)
class Outcome:
    dest: str
    schema: pa.Schema
    rows: int = 0
    size: int = 0
    skipped: Sequence[str] = ()
    reused_parts: int = 0
    held_files: int = 0


class Target:
    def __init__(
        self,
        dest: str,
        given: Sequence[File],
        appends: bool,
        identity_of: Callable[[Sequence[File]], dict[str, Any]],
        check_lock: Callable[[], None],
    ) -> None:
        self.dest, self.journal, self._check_lock = dest, Journal(dest), check_lock
        self.table, self.plan = table_at(dest), self.journal.plan()
        self.finished = self.journal.finished() if self.plan else {}
        self.outcome: Outcome | None = None
        was_ours = self.plan is not None and self.plan.identity == identity_of(given)
        if self.plan and (version := self._committed_as()):  # and killed before it had tidied up
            outcome = self._finish(version, len(self.finished))
            self.outcome, self.plan, self.finished = outcome if was_ours else None, None, {}
        if not self.outcome:
            self._check_dest(appends)
        self.ledger = ledger.Ledger.read(dest, self.table)
        self.files = self.ledger.new_among(given)
        self.identity, self._held = identity_of(self.files), len(given) - len(self.files)
        if self.table is not None and not (self.files or self.outcome):
            self.outcome = self.unchanged()
        if self.plan and not self._can_go_on(self.plan, appends):
            self.plan, self.finished = None, {}  # Lance's own clean-up removes its data files

    def unchanged(self) -> Outcome:
        assert self.table is not None
        return Outcome(self.dest, self.table.schema, held_files=self._held)

    def begin(self, source: pa.Schema, schema: pa.Schema, written: list[str]) -> None:
        """`schema` has any new columns last, and the rows will have values for those `written`."""
        if self.table is not None and (new := list(schema)[len(self.table.schema) :]):
            self.table.add_columns(pa.schema(new))
        if not self.plan:
            version = self.table.version if self.table is not None else 0
            self.plan = Plan(self.identity, source, version, _layout(self.table), written)
            self.journal.begin(self.plan)

    def commit(self, schema: pa.Schema, reused: int) -> Outcome:
        fragments, dest = self._fragments, self.dest
        self._check_lock()
        assert self.plan
        now = table_at(dest)
        if self.table is None and now is not None:
            raise FileExistsError(f"something else has made a table at {quoted(dest)} meanwhile")
        if _layout(now) != self.plan.layout or not self._has_its_files():
            raise RuntimeError(f"{quoted(dest)} was changed or cleaned up meanwhile: run it again")
        if now is None:
            # From version 0, Lance too refuses to replace a table.
            creating = lance.LanceOperation.Overwrite(schema, fragments)
            self.table = lance.LanceDataset.commit(
                dest, creating, read_version=0, max_retries=0, enable_stable_row_ids=True
            )
            stems = self._stems
            for name, info in files.listing(f"{dest}/data", False).items():
                if _stem(name) not in stems:  # of a part that was killed
                    files.remove(f"{dest}/data/{name}", is_folder=not info.is_file)
        elif fragments:
            appending = lance.LanceOperation.Append(fragments)
            self.table = lance.LanceDataset.commit(dest, appending, now.version)
        assert self.table is not None
        return self._finish(self.table.version if fragments else None, reused, self._held)

    def _check_dest(self, appends: bool) -> None:
        dest, own = self.dest, {journal.FOLDER, ledger.FOLDER}
        if self.table is not None and not appends:
            raise FileExistsError(f"{quoted(dest)} is a table already: to add to it, pass --append")
        if self.table is None and not self.plan and {*files.listing(dest, False)} - own:
            raise holds_other_files(dest)

    def _can_go_on(self, plan: Plan, appends: bool) -> bool:
        changed = [key for key, value in self.identity.items() if plan.identity.get(key) != value]
        if changed and self.finished and not appends:  # under cron there is nobody to ask
            raise ValueError(
                f"an unfinished import into this table had other {' and '.join(changed)}. Run it "
                f"as it was, or delete {quoted(self.dest)} to start afresh"
            )
        return not changed and plan.layout == _layout(self.table) and self._has_its_files()

    def _has_its_files(self) -> bool:
        return self._stems <= {*map(_stem, files.listing(f"{self.dest}/data", False))}

    def _committed_as(self) -> int | None:
        def has_ours(fragments: Any) -> bool:
            return any(_stem(each.files[0].path) in stems for each in fragments)

        assert self.plan
        if self.table is None or not (stems := self._stems):
            return None
        for version, operation in ledger.operations(self.table, self.plan.version):
            if has_ours(getattr(operation, "fragments", ())):
                return version
        return (
            self.table.version if has_ours(f.metadata for f in self.table.get_fragments()) else None
        )

    def _finish(self, version: int | None, reused: int, held: int = 0) -> Outcome:
        assert self.plan and self.table is not None
        done: list[Written] = [self.finished[number] for number in sorted(self.finished)]
        if version:
            ledger.record(
                self.dest, version, self.plan.columns, [e for w in done for e in w.entries]
            )
        self.journal.remove()
        stems, stored = self._stems, files.listing(f"{self.dest}/data", True)  # with blobs' files
        size = sum(info.size or 0 for name, info in stored.items() if _stem(name) in stems)
        rows, skipped = (
            sum(f.physical_rows for f in self._fragments),
            [s for w in done for s in w.skipped],
        )
        return Outcome(self.dest, self.table.schema, rows, size, skipped, reused, held)

    @property
    def _fragments(self) -> list[FragmentMetadata]:
        texts = (text for n in sorted(self.finished) for text in self.finished[n].fragments)
        return list(map(FragmentMetadata.from_json, texts))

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
    """Data files know their columns by number, so parts fit only a table with the same ones."""

    def numbers(fields: Any) -> list:
        return [[each.id(), each.name(), numbers(each.children())] for each in fields]

    return "" if table is None else repr([numbers(table.lance_schema.fields()), table.schema.types])
