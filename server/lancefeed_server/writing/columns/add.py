"""`lancefeed add`: fills columns by the functions, the tokenizer and the chats of `import`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.columns.schemas import Columns
from lancefeed_core.image_tokens import IMAGE_COLUMNS
from lancefeed_core.messages import quoted
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.select import Select
from lancefeed_server.functions.errors import with_trace
from lancefeed_server.sql.scope import resolve
from lancefeed_server.storage.plan import Plan
from lancefeed_server.storage.row_ids import row_ids
from lancefeed_server.storage.selection import matching
from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_server.writing import runners
from lancefeed_server.writing.columns import staging
from lancefeed_server.writing.columns.definition import Definition
from lancefeed_server.writing.columns.destination import Destination, Location, fitted
from lancefeed_server.writing.columns.filling import Pass, fill
from lancefeed_server.writing.importing import text
from lancefeed_server.writing.importing.recipe import Recipe, passed_over
from lancefeed_server.writing.lock import locked

_PARTS, _MIN_PART_ROWS = 32, 256
_TRIED_ROWS, _MAX_BATCH_ROWS, _BATCH_SECONDS = 64, 4096, 5.0


@dataclass(frozen=True)
class Report:
    columns: Sequence[str]
    rows: int = 0
    skipped: Sequence[str] = ()


@dataclass(frozen=True)
class Part:
    """Some rows of one fragment."""

    first: int  # the offset at which `bits` begins
    bits: np.ndarray  # whether each row is wanted, packed
    size: int

    @property
    def offsets(self) -> Indices:
        return self.first + np.flatnonzero(np.unpackbits(self.bits))

    @property
    def label(self) -> str:
        return f"row {self.first:,}"


@dataclass(frozen=True)
class Work:
    """What every process is told."""

    uri: str
    version: int
    recipe: Recipe
    definition: Definition
    columns: Columns  # as they are stored
    skips: bool

    def write(self, part: Part, on_read: runners.OnRead) -> tuple[Counter[int], list[str]]:
        """Gives the rows that it has staged in each fragment, and a line for each that failed."""
        snapshot, skipped = _opened(self.uri, self.version, self.definition.id), []
        staged = staging.Staging(snapshot, self.definition.id, self.columns)
        try:
            for offsets, batch in _batches(snapshot, self.recipe, part.offsets):
                ids = row_ids(snapshot, offsets)
                for rows, made in self.recipe.applied(batch, ids):
                    if isinstance(made, ValueError):
                        place = f"_rowid {ids[rows.start]}"
                        skipped.append(passed_over(place, with_trace(made), self.skips))
                    else:
                        own = fitted(made.select(self.definition.columns), self.columns)
                        staged.add(offsets[rows.start : rows.stop], own)
                on_read(len(batch))
        finally:
            staged.save()
        return staged.take_saved(), skipped


@lru_cache(1)
def _opened(uri: str, version: int, definition_id: str) -> Snapshot:
    """Opens the snapshot that a task reads.

    The id tells apart two tables that have had one place.
    """
    return Location(uri).open(version)


def add(
    uri: str,
    recipe: Recipe,
    filters: Sequence[str],
    redoes: bool,
    skips: bool,
    processes: int | None,
    ray: str | None,
) -> Report:
    snapshot, skipped = Location(uri).open(), list[str]()
    with locked(uri, staging.FOLDER, "add"):
        functions, known = _functions_of(recipe), _known(snapshot, recipe)
        is_done_before = bool(known) and known[0].functions == functions and not redoes
        blanks = Destination(Location(uri), known[0]).is_blank_sql if is_done_before else None
        if not (parts := _parts(snapshot, filters, blanks)):  # So no function is called at all.
            return Report(known[0].columns if known else [])
        recipe = _planned(recipe, snapshot, known, parts[0].offsets[:_TRIED_ROWS])
        made = _new_columns(recipe)
        stored = (
            Definition.of(each) for each in snapshot.storage_schema if each.name in made.names
        )
        version = max((each.version + redoes for each in stored if each), default=1)
        wanted = Definition("add", sorted(made.names), functions, version, _command(recipe))
        (destination := Destination(Location(uri), wanted)).create(made)

        def compute(own: Pass) -> None:
            assert destination.definition
            parts = _parts(own.snapshot, filters, destination.is_blank_sql)
            where = uri, own.snapshot.dataset.version
            work = Work(*where, recipe, destination.definition, destination.columns, skips)
            skipped.clear()
            with (
                closing(runners.runner(len(parts), processes, ray if parts else None)) as runner,
                runners.progress_bar("adding", sum(p.size for p in parts), unit=" rows") as bar,
            ):
                for rows, lines in runner.map(work.write, parts, bar):
                    skipped.extend(lines)
                    own.note_staged(rows)

        return Report(
            wanted.columns, fill(destination, compute, is_filtered=bool(filters)), skipped
        )


def _parts(snapshot: Snapshot, filters: Sequence[str], blanks: str | None) -> list[Part]:
    """Cuts the rows to fill into parts, so that a large fragment has work for all the processes."""
    predicate = resolve(snapshot, list(map(Filter, filter(None, [*filters, blanks])))).filter
    selection = matching(snapshot, predicate) if predicate else None
    most, parts = max(_MIN_PART_ROWS, (selection or snapshot).rows // _PARTS), []
    for start, stop in pairwise(snapshot.starts.tolist()):
        mask = selection.mask(start, stop) if selection else np.ones(stop - start, bool)
        wanted = np.flatnonzero(mask)
        for own in np.array_split(wanted, ceil_div(len(wanted), most)) if len(wanted) else ():
            parts.append(Part(start + own[0], np.packbits(mask[own[0] : own[-1] + 1]), len(own)))
    return parts


def _batches(
    snapshot: Snapshot, recipe: Recipe, offsets: Indices
) -> Iterator[tuple[Indices, pa.RecordBatch]]:
    """Yields a part's rows in batches.

    A slow function gets few rows at a time, so that its results are saved in time.
    """
    plan, done = _plan_of(snapshot, recipe.source.names), 0
    row_seconds = recipe.transformation.cost.row_seconds if recipe.tried else 0
    size = min(_MAX_BATCH_ROWS, int(_BATCH_SECONDS / max(1e-9, row_seconds)) + 1)
    for batch in plan.read(offsets, size):
        yield offsets[done : done + len(batch)], plan.columns.to_typed(batch)
        done += len(batch)


def _plan_of(snapshot: Snapshot, names: Sequence[str]) -> Plan:
    return Plan.of(snapshot, resolve(snapshot, [Select.of(names)]), allow_outside=True)


def _known(snapshot: Snapshot, recipe: Recipe) -> list[Definition]:
    """Finds what functions of the same names have made, at whatever version."""
    names = [each[0] for each in _functions_of(recipe)]
    shown = map(snapshot.storage_schema.field, resolve(snapshot, []).outputs)
    found = (each for each in map(Definition.of, shown) if each and each.maker == "add")
    return [each for each in found if [own[0] for own in each.functions] == names]


def _planned(recipe: Recipe, snapshot: Snapshot, known: list[Definition], tried: Indices) -> Recipe:
    own = {name for each in known for name in each.columns}
    names = [name for name in resolve(snapshot, []).outputs if name not in own]
    if all(call.inputs is not None for call in recipe.calls):
        read = {*recipe.inputs, *(name for call in recipe.calls for name in call.inputs or ())}
        read |= {*IMAGE_COLUMNS} if recipe.chat else set()  # A tokenizer must refuse them.
        names = [name for name in names if name in read] or names[:1]
    plan = _plan_of(snapshot, names)
    first = plan.columns.to_typed(pa.concat_batches(list(plan.read(tried, len(tried)))))
    samples = chain([first], (first.slice(row, 1) for row in range(len(first))))
    return recipe.planned(plan.columns.typed, samples, plan.columns.typed)


def _new_columns(recipe: Recipe) -> pa.Schema:
    """Finds the columns that the recipe adds.

    What an earlier function changes is only on its way to the last.
    """
    is_last = recipe.tried and not (recipe.tokenize or recipe.chat)
    changed = recipe.transformation.steps[-1].made if is_last else ()
    for name in sorted({*changed} & {*recipe.source.names}):
        raise ValueError(
            f"the function changes column {quoted(name)}, and `add` writes over none of the "
            "table's own: return it under a new name"
        )
    for name in {*recipe.empty_columns} - {*recipe.source.names}:
        raise ValueError(f"the function gives only nulls for {quoted(name)}: give it a type")
    if not (made := [each for each in recipe.table if each.name not in recipe.source.names]):
        raise ValueError("the function gives no new column")
    return pa.schema(made)


def _functions_of(recipe: Recipe) -> list[list]:
    found = recipe.functions
    if recipe.tokenize:
        found.append([f"--tokenize {recipe.tokenize}", text.identity(recipe.tokenizer)])
    if recipe.chat:
        found.append([f"--chat {' '.join(recipe.chat.columns)}", recipe.chat.identity])
    return found


def _command(recipe: Recipe) -> str:
    names = (name for name, *_ in _functions_of(recipe))
    flags = (name if name.startswith("--") else f"--transform {name}" for name in names)
    return f"lancefeed add {' '.join(flags)}"
