"""What iterating a chain needs, in any framework: its buffers' layout and the way to its rows."""

import warnings
from dataclasses import dataclass

from lancefeed._chain import Chain, column_names
from lancefeed._reader.fetch import Source
from lancefeed._reader.read_ahead import Reader
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.form import VALID, is_within
from lancefeed_core.pieces import Pieces


@dataclass(frozen=True, eq=False)
class Reading:
    chain: Chain
    layout: Layout
    pieces: Pieces
    masks: tuple[str, ...]

    @classmethod
    def of(cls, chain: Chain) -> "Reading":
        """Raises what could not be known until the chain was finished."""
        form, schema = chain.form, chain.storage_schema
        masks = tuple(
            name for name in form.null_masks if any(is_within(name, c) for c in schema.names)
        )
        layout = Layout.of(schema, form.fills, masks)
        _check_valid_column(chain)
        return cls(chain, layout, pieces_of(chain), masks)

    @property
    def padded_rows(self) -> int | None:
        """The rows that a short element is filled up to."""
        batch = self.chain.order.batch
        return self.static_rows if batch and batch.is_padded else None

    @property
    def static_rows(self) -> int | None:
        batch, split = self.chain.order.batch, self.chain.order.split
        return batch.rows // split.count if batch and batch.has_one_size else None

    def reader(self, pass_number: int, end: int | None = None) -> Reader:
        chain = self.chain
        source = Source(chain.connection, chain.query, self.pieces, self.layout.schema)
        return Reader(source, pass_number, end)


def pieces_of(chain: Chain) -> Pieces:
    row_bytes = chain.connection.plan(chain.query, measure=True).row_bytes
    return Pieces(chain.order, row_bytes, len(chain.storage_schema), bool(chain.transforms))


def _check_valid_column(chain: Chain) -> None:
    is_padded = chain.order.batch is not None and chain.order.batch.is_padded
    is_stored = VALID in chain.storage_schema.names
    is_used = any(VALID in column_names(part) for part in chain.form.supervised)
    if is_padded and is_stored:
        raise ValueError(f"pad_remainder adds {VALID!r}: rename that column with select()")
    if is_used and not (is_padded or is_stored):
        raise ValueError(f"there is no column {VALID!r}: batch(..., pad_remainder=True) adds it")
    if is_padded and chain.form.supervised and not is_used:
        warnings.warn(
            f"the model will train on padding rows: pass weights={VALID!r} to as_supervised()",
            stacklevel=2,
        )
