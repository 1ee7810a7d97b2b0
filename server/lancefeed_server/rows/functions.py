"""`transform`, the decoders and the selects after them, which all run together on a part."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lancefeed_core.arrays import ascends
from lancefeed_core.columns.schemas import is_blob
from lancefeed_core.messages import quoted
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.select import Select
from lancefeed_server.cache.keys import key_of
from lancefeed_server.decoders.decoder import Decoder
from lancefeed_server.functions.calls import Call, Pick, Work
from lancefeed_server.functions.errors import CallError
from lancefeed_server.functions.transformation import Step, Transformation
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.kept import Kept
from lancefeed_server.rows.relation import Relation, Renamed
from lancefeed_server.rows.resources import Resources
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.rows.transformed import Transformed, samples
from lancefeed_server.sql.scope import names_used
from lancefeed_server.storage.blobs import Blobs


@dataclass(frozen=True)
class FunctionsRelation(Relation):
    resources: Resources
    before: Relation
    works: tuple[Work, ...]
    filters: tuple[tuple[Clause, int], ...] = ()  # each with the number of works that it follows

    def filtered(self, clause: Clause, renamed: Renamed) -> Relation:
        sources = {name: renamed.get(name, name) for name in names_used(clause)}
        for work in reversed(self.works):
            if isinstance(work, Pick):
                sources = {name: work.source_of(source) for name, source in sources.items()}
        renamed = {name: source for name, source in sources.items() if name != source}
        filters = (*self.filters, (clause, len(self.works)))
        return replace(self, before=self.before.filtered(clause, renamed), filters=filters)

    @property
    def numbered(self) -> Relation:
        return self.before.numbered

    def check_keys(self) -> None:
        self.before.check_keys()

    def rows(self) -> Rows:
        before, works = self.before, list(self.works)
        if isinstance(before, StoredRelation):
            before, works = _reading_ranges(before, works)
        rows = before.rows()
        whole = each_epoch = self._tried(works, rows)
        if whole.inputs.names != rows.columns.names:
            rows = before.narrowed(whole.inputs.names).rows()
        summary, (steady, rest) = rows.summary, _steady_first(works)
        if (store := self.resources.store) and steady and rows.recur:
            made = self._transformed(rows.uncached, self._tried(steady, rows.uncached))
            row_bytes = max(1, made.transformation.row_bytes)
            # Rows that are not kept are faster if all their functions run together.
            if store.is_on_disk or made.count * row_bytes <= store.capacity_bytes:
                rows = _KeptResults(made, store, lambda: row_bytes)  # in place of the stored rows
                each_epoch = self._tried(rest or [Pick.of(Select.of(rows.columns.names))], rows)
        for clause, works_before in self.filters:
            check_stored(clause.call, names_used(clause), whole.steps[:works_before])
        seconds = each_epoch.cost.row_seconds / each_epoch.threads
        rounded = seconds and 2.0 ** round(math.log2(seconds))
        own = replace(summary, transformation=whole, row_seconds=rounded)
        return replace(self._transformed(rows, each_epoch), own_summary=own)

    def _transformed(self, rows: Rows, transformation: Transformation) -> Transformed:
        return Transformed(Arranged(rows), transformation, self.resources.turns)

    def _tried(self, works: Sequence[Work], rows: Rows) -> Transformation:
        def trial() -> Transformation:
            return Transformation.of(works, rows.columns, samples(rows), self.resources.turns)

        return self.resources.sampled(rows.plan.snapshot, key_of(works, rows.key), trial)


class _KeptResults(Kept):
    """The results of functions that give the same in every epoch."""

    _is_costly = True

    @property
    def uncached(self) -> Rows:
        return self

    def read(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Yields the wanted results, and keeps those that it makes.

        Where it can, it gives the first rows before the functions have made the last.
        """
        numbers = wanted.numbers
        is_streamed = not self.holds(numbers) and (self._layout.block_rows == 1 or ascends(numbers))
        try:
            for cut in wanted.batches if is_streamed else [slice(0, None)]:
                yield from super().read(wanted.part(cut.start, cut.stop))
        except CallError as error:  # here rows are in the table's order, so no step is known yet
            raise ValueError(str(error)) from error.__cause__

    def _may_keep(self, batch: pa.RecordBatch) -> np.ndarray | None:
        """Rules out masked rows, which must be reported again, and may work next time."""
        assert isinstance(self.inner, Transformed)
        flags = {call.valid_column for call in self.inner.transformation.calls}
        columns = [
            batch[name].to_numpy(zero_copy_only=False) for name in flags & {*batch.schema.names}
        ]
        return np.all(columns, axis=0) if columns else None


def _reading_ranges(
    relation: StoredRelation, works: list[Work]
) -> tuple[StoredRelation, list[Work]]:
    """Lets a decoder open blobs itself, where it can and nothing has used them before it."""
    result, by_range, untouched = [], {}, dict(relation.plan().query.outputs)
    for work in works:
        if not isinstance(work, Decoder):
            untouched = {}  # a user's function may return any column
        elif work.opens_blobs and (output := untouched.get(work.settings.column)):
            path, stored = output.path, relation.snapshot.storage_schema
            if len(path) == 1 and is_blob(stored.field(path[0])):
                by_range[work.settings.column] = path[0]
                work = replace(work, blobs=Blobs.of(relation.snapshot, path[0]))
        if isinstance(work, Decoder):
            untouched = {name: each for name, each in untouched.items() if name not in work.inputs}
        result.append(work)
    return replace(relation, by_range=tuple(by_range.items())), result


def _steady_first(works: Sequence[Work]) -> tuple[list[Work], list[Work]]:
    """Returns the work that is the same in every epoch, and so can be kept; and the rest."""
    steady: list[Work] = []
    rest: list[Work] = []
    for work in works:
        is_steady = isinstance(work, Call) and work.registered.cache
        if is_steady and all(isinstance(each, Pick) for each in rest):
            steady, rest = [*steady, *rest, work], []
        elif isinstance(work, Decoder) and _may_pass(work, rest) and (halves := work.halves()):
            steady.append(halves[0])
            rest.append(halves[1])
        else:
            rest.append(work)
    return steady, rest


def _may_pass(decoder: Decoder, earlier: Sequence[Work]) -> bool:
    column = decoder.settings.column
    return all(isinstance(each, Decoder) and column not in each.inputs for each in earlier)


def check_stored(call: str, names: set[str], steps: Sequence[Step]) -> list[str]:
    """Raises if a call would go by a column that the worker makes.

    A filter or a bucket goes by stored values. This refuses the columns that these steps may make.
    A bucket only orders rows, so unless they are seen to make its column it is warned.
    """
    is_bucket, warnings = call == "bucket_by", []
    remedy = f"put {call} before transform() or decode_image()"
    if is_bucket:
        remedy = "bucket by a stored column of another name, such as the text's length"
    for step in reversed(steps):
        if isinstance(step.work, Pick) and not is_bucket:
            names = set(map(step.work.source_of, names))
            continue
        heads = {each.lower() for name in names for each in (name, name.partition(".")[0])}
        for name in sorted(step.touched):
            if name.lower() in heads and name in step.made:
                raise ValueError(
                    f"{call} sees stored values, and column {quoted(name)} is made on the worker: "
                    f"{remedy}"
                )
            if name.lower() in heads and isinstance(step.work, Call):
                doubt = (
                    f"{call} sees the stored values of column {quoted(name)}, not what "
                    f"{step.work.label} may make of them. If that is meant, {remedy}, or register "
                    "the function with inputs=[...] and return only what it changes"
                )
                if not is_bucket:
                    raise ValueError(doubt)
                warnings.append(doubt)
    return warnings
