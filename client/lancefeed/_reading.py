"""What iterating a chain needs, in any framework: its buffers' layout and the way to its rows."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from lancefeed._chain import Chain, column_names
from lancefeed._reader.fetch import Source
from lancefeed._reader.mixing import MixReader
from lancefeed._reader.read_ahead import Reader
from lancefeed._reader.stats import Stats
from lancefeed._reader.stripes import reader_for
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.form import Form, is_within
from lancefeed_core.columns.pad import Pad
from lancefeed_core.columns.schemas import wire_schema
from lancefeed_core.order.batch import VALID
from lancefeed_core.pieces import Pieces


@dataclass(frozen=True, eq=False)
class Reading:
    chain: Chain
    form: Form
    layout: Layout
    masks: tuple[str, ...]
    sources: list[Source]

    @classmethod
    def of(cls, chain: Chain, stats: Stats, is_paged: bool = False) -> "Reading":
        """Raises what could not be known until the chain was finished."""
        form, schema = chain.form, chain.storage_schema
        masks = tuple(
            name for name in form.null_masks if any(is_within(name, c) for c in schema.names)
        )
        layout = Layout.of(schema, form.fills, masks, chain.order)
        _check_valid_column(chain)
        return cls(
            chain,
            _padding_buckets(chain, layout),
            layout,
            masks,
            sources_of(chain, layout.schema, stats, is_paged),
        )

    @property
    def pieces(self) -> Pieces:
        """Their sizes are the same for all the sources of a mix."""
        return self.sources[0].pieces

    @property
    def stats(self) -> Stats:
        return self.sources[0].stats

    @property
    def padded_rows(self) -> int | None:
        """The rows that a short element is filled up to."""
        batch = self.chain.order.batch
        return self.static_rows if batch and batch.is_padded else None

    @property
    def static_rows(self) -> int | None:
        batch, split = self.chain.order.batch, self.chain.order.split
        return batch.rows // split.count if batch and batch.has_one_size else None

    def reader(self, pass_number: int, end: int | None = None) -> Reader | MixReader:
        return reader_of(self.chain, self.sources, pass_number, end)


def sources_of(
    chain: Chain, schema: pa.Schema, stats: Stats, is_paged: bool = False
) -> list[Source]:
    """`schema` is that of the first source's record batches."""
    parts = chain.parts
    for each, _ in parts:
        if each.plan.unreadable and not any(c.HasField("select") for c in each.query.clauses):
            names = list(each.plan.unreadable)
            warnings.warn(
                f"Lance cannot read names with backticks, so {names} are left out", stacklevel=2
            )
    row_bytes = max(each.connection.plan(each.query, measure=True).row_bytes for each, _ in parts)
    is_costly = any(each.transforms for each, _ in parts)
    return [
        Source(
            each.connection,
            each.query,
            Pieces(
                order,
                row_bytes,
                len(each.storage_schema),
                is_costly,
                "shared_reads" in each.plan.features,
                is_paged,
            ),
            pa.schema([*wire_schema(each.storage_schema), *order.added_columns.items()])
            if chain.sources
            else schema,
            stats,
            "disk_cache" in each.plan.features,
        )
        for each, order in parts
    ]


def reader_of(
    chain: Chain, sources: list[Source], pass_number: int, end: int | None = None
) -> Reader | MixReader:
    readers = [reader_for(source, pass_number, end) for source in sources]
    if not chain.sources:
        return readers[0]
    owners = partial(chain.order.row_numbers, epoch=0)
    return MixReader(chain.order, sources[0].schema, readers, owners)


def _padding_buckets(chain: Chain, layout: Layout) -> Form:
    """The form, with a pad for the column that boundaries size."""
    bucket, pads = chain.order.bucket, dict(chain.form.pads)
    for leaf in layout.others:
        if bucket and bucket.boundaries and is_within(leaf.name, bucket.column):
            pad = pads.setdefault(leaf.name, Pad.of(leaf, None, 0, None, None))
            if pad.sizes[0] is not None or leaf.name in chain.form.sparse:
                raise ValueError(f"boundaries size column {leaf.name!r}: give pad() None for it")
    return replace(chain.form, pads=pads)


def _check_valid_column(chain: Chain) -> None:
    batch = chain.order.batch
    is_padded = batch is not None and (batch.is_padded or batch.has_copies)
    is_stored = VALID in chain.storage_schema.names
    is_used = any(VALID in column_names(part) for part in chain.form.supervised)
    if is_padded and is_stored:
        raise ValueError(f"pad_remainder adds {VALID!r}: rename that column with select()")
    if is_used and not (is_padded or is_stored):
        raise ValueError(f"there is no column {VALID!r}: batch(..., pad_remainder=True) adds it")
    if is_padded and chain.form.supervised[1:] and not is_used:
        warnings.warn(
            f"the model will train on padding rows: pass weights={VALID!r} to as_supervised()",
            stacklevel=2,
        )
