"""What iterating a chain needs, in any framework: its buffers' layout and the way to its rows."""

import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import pyarrow as pa

from lancefeed._arguments import column_names
from lancefeed._chain.chain import Chain
from lancefeed._position import stored
from lancefeed._position.cursor import Cursor
from lancefeed._position.origins import origins_at
from lancefeed._reader.fetch import Source
from lancefeed._reader.mixing import MixReader
from lancefeed._reader.read_ahead import Reader
from lancefeed._reader.stats import Stats
from lancefeed._reader.stripes import reader_for
from lancefeed_core.arrays import Indices, ceil_div
from lancefeed_core.columns.assemble import assemble, finish
from lancefeed_core.columns.faults import first_fault
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.form import Form, is_within
from lancefeed_core.columns.pad import Pad
from lancefeed_core.columns.schemas import ONE_SHAPE_KEY, read_storage_schema, wire_schema
from lancefeed_core.messages import listed_ids, quoted
from lancefeed_core.order.located import VALID
from lancefeed_core.order.order import Order
from lancefeed_core.planning.pieces import Pieces
from lancefeed_core.query.clauses import row_deciding
from lancefeed_core.query.select import Select

_MIX_FETCHES_AT_ONCE = 24
_MEASURED_SOURCES = 32  # for the sizes of pieces, on which no bound rests


@dataclass(frozen=True, eq=False)
class Reading:
    start: Cursor  # It serves every pass that `reads_like` this one.
    form: Form
    layout: Layout
    masks: tuple[str, ...]
    sources: list[Source]
    as_objects: tuple[str, ...] = ()  # columns that come as Python's own values, not by the layout

    @classmethod
    def of(
        cls, start: Cursor, stats: Stats, is_paged: bool = False, as_objects: tuple[str, ...] = ()
    ) -> "Reading":
        """Raises what could not be known until the chain was finished."""
        chain = start.rest
        form, schema = chain.form, chain.storage_schema
        masks = tuple(
            name for name in form.null_masks if any(is_within(name, c) for c in schema.names)
        )
        schema = pa.schema(f for f in schema if f.name not in as_objects) if as_objects else schema
        layout = Layout.of(schema, form.fills, masks, chain.order)
        _check_added_names(chain, layout)
        _check_valid_column(chain)
        _check_boundaries(chain)
        return cls(
            start,
            _with_told_sizes(chain, layout),
            layout,
            masks,
            sources_of(start, stats, is_paged),
            as_objects,
        )

    @property
    def chain(self) -> Chain:
        return self.start.rest

    @property
    def pieces(self) -> Pieces:
        """Returns how the steps are cut into pieces.

        Their sizes are the same for all the sources of a mix.
        """
        return self.sources[0].pieces

    @property
    def stats(self) -> Stats:
        return self.sources[0].stats

    @property
    def padded_rows(self) -> int | None:
        """Returns the rows that a short element is filled up to."""
        batch = self.chain.order.batch
        return self.static_rows if batch and batch.is_padded else None

    @property
    def static_rows(self) -> int | None:
        batch, split = self.chain.order.batch, self.chain.order.split
        return batch.rows // split.count if batch and batch.has_one_size else None

    def reader(self, pass_number: int, end: int | None = None) -> Reader | MixReader:
        return reader_of(self.start, self.sources, pass_number, end)

    def blamed(
        self, error: ValueError, batches: list[pa.RecordBatch], pass_number: int, step: int
    ) -> ValueError:
        """Adds to the error the stored row for which that step's batches cannot become tensors."""

        def padded(buffers: list) -> None:
            finish(self.layout, self.form, assemble(self.layout, buffers), None)

        if fault := first_fault(self.layout, batches, padded):
            with suppress(OSError, ValueError):
                lines = origins_at(self.start, pass_number, step).to_pylist()
                own = [line for line in lines if line["row"] == fault.row]
                ids, name = fault.among([line["_rowid"] for line in own]), own[0]["source"]
                (table,) = (each.table for each in self.chain.sources if each.name == name)
                dataset = (
                    f"dataset {quoted(table.connection.uri.name)} version {table.plan.version}"
                )
                source = f"source {name!r}: " if self.chain.mixture else ""
                return ValueError(f"{source}{error} (in {listed_ids(ids)} of {dataset})")
        return error


def sources_of(start: Cursor, stats: Stats, is_paged: bool = False) -> list[Source]:
    chain = start.rest
    for table in chain.tables:
        table.check_readable()
        if table.plan.unreadable and not any(isinstance(each, Select) for each in table.clauses):
            names = list(table.plan.unreadable)
            raise ValueError(
                f"Lance cannot read the columns {names}, since their names have backticks: rename "
                "them in the table, or name the columns that you want with select()"
            )
    stride = ceil_div(len(chain.tables), _MEASURED_SOURCES)
    row_bytes = max(table.ask(measure=True).row_bytes for table in chain.tables[::stride])
    is_costly = any(table.has_transforms for table in chain.tables)
    row_seconds = max(table.plan.row_seconds for table in chain.tables)
    sources = []
    for source, (table, clauses, order) in zip(chain.sources, start.parts, strict=True):
        pieces = Pieces(
            order,
            row_bytes,
            columns=len(chain.storage_schema),
            is_costly=is_costly,
            may_share=table.plan.shares_reads,
            is_paged=is_paged,
            row_seconds=row_seconds,
        )
        query, schema = table.query(clauses), _batch_schema(table.plan.schema, order)
        name, has_cache = (
            f"source {source.name!r}" if chain.mixture else "",
            table.plan.has_disk_cache,
        )
        sources.append(Source(table.connection, query, pieces, schema, stats, has_cache, name))
    return sources


def _batch_schema(message: bytes, order: Order) -> pa.Schema:
    return pa.schema([*wire_schema(read_storage_schema(message)), *order.added_columns.items()])


def reader_of(
    start: Cursor, sources: list[Source], pass_number: int, end: int | None = None
) -> Reader | MixReader:
    chain, order = start.rest, start.order
    if not chain.mixture:
        return reader_for(sources[0], pass_number, end)
    # For each process, since a fork leaves behind the threads that hold turns.
    turns = cache(lambda _: threading.Semaphore(_MIX_FETCHES_AT_ONCE))
    readers = [reader_for(replace(source, turns=turns), pass_number, end) for source in sources]
    owners = partial(order.row_numbers, epoch=0)
    return MixReader(order, _batch_schema(chain.input.schema_message, order), readers, owners)


def _with_told_sizes(chain: Chain, layout: Layout) -> Form:
    """Returns the form, with a pad for the column that boundaries size, and for images of several
    sizes."""
    padded, pads = chain.order.batching[0].padded, dict(chain.form.pads)
    fields = (each for each in chain.storage_schema if ONE_SHAPE_KEY in (each.metadata or {}))
    of_one_shape = {each.name for each in fields} - chain.form.sparse
    for leaf in layout.others:
        if leaf.name in of_one_shape:
            pads.setdefault(leaf.name, Pad.of(leaf, None, None, None, None))
        if padded and is_within(leaf.name, padded[0]):
            pad = pads.get(leaf.name) or Pad.of(leaf, None, None, None, None)
            if pad.sizes[0] is not None or leaf.name in chain.form.sparse:
                raise ValueError(f"boundaries size column {leaf.name!r}: give pad() None for it")
            pads[leaf.name] = replace(pad, told_size_or=padded[1])
    return replace(chain.form, pads=pads)


def _check_added_names(chain: Chain, layout: Layout) -> None:
    """Raises if a column that is to be added has the name of another.

    A select may have taken a mask's name since the mask was asked for.
    """
    made = {leaf.name for leaf in layout.leaves}
    for mask, column in chain.form.mask_columns.items():
        if mask in chain.storage_schema.names and any(is_within(name, column) for name in made):
            raise ValueError(
                f"the mask would replace column {quoted(mask)}: rename that column with select()"
            )


def _check_boundaries(chain: Chain) -> None:
    """Raises if a row is longer than the last boundary.

    The call itself cannot tell, since a `pad` that truncates may follow it.
    """
    boundaries = getattr(chain.order.batch, "boundaries", ())
    padded, measured = chain.order.batching[0].padded, chain.order.measured_column
    pads = (pad for name, pad in chain.form.pads.items() if padded and is_within(name, padded[0]))
    if not boundaries or any(pad.truncate for pad in pads) or stored.began_earlier(chain):
        return
    for table, clauses, order in chain.parts:
        plan, asked = table.plan, {"lengths_of": order.measured_column, "longest": True}
        if measured:
            plan = table.connection.plan(table.query(row_deciding(clauses)), True, **asked)
        if plan.longest > boundaries[-1]:
            cut = f", cut them with pad({{{padded[0]!r}: None}}, truncate=True)" if padded else ""
            raise ValueError(
                f"the longest row has {plan.longest:,g}, and the last of the boundaries is "
                f"{boundaries[-1]:,}: add a larger one{cut}, or filter() such rows out"
            )


def _check_valid_column(chain: Chain) -> None:
    batch = chain.order.batch
    is_padded = batch is not None and (batch.is_padded or batch.has_copies)
    is_stored = VALID in chain.storage_schema.names
    is_used = any(VALID in column_names(part) for part in chain.form.supervised)
    if is_padded and is_stored:
        raise ValueError(f"pad_remainder adds {VALID!r}: rename that column with select()")
    if is_used and not (is_padded or is_stored):
        raise ValueError(f"there is no column {VALID!r}: batch(..., pad_remainder=True) adds it")
    has_zero_weights = bool(batch and batch.is_padded and chain.form.supervised[2:])
    if is_padded and chain.form.supervised[1:] and not (is_used or has_zero_weights):
        raise ValueError(
            f"the model would train on the padding rows: pass weights={VALID!r} to "
            "as_supervised(), or use drop_remainder=True"
        )


class Chunks:
    """One pass's reader, for a caller that Ctrl-C may stop at any line."""

    def __init__(self, reader: Reader | MixReader) -> None:
        self.close, self._reader = reader.close, reader
        self._is_reading = False

    def read(self, step: int) -> tuple[list[pa.RecordBatch], Indices]:
        if self._is_reading:  # it may have been stopped with its rows half taken
            self._reader.close()
        self._is_reading = True
        try:
            chunk = self._reader.read(step)
        except Exception:
            self._is_reading = False
            raise
        self._is_reading = False
        return chunk
