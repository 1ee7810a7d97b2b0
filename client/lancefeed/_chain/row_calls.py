"""The calls that decide which rows there are and which go together, and their checks."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate, islice, pairwise
from typing import Any

import pyarrow as pa

from lancefeed._arguments import at_least, flag, integer, plain_value, shares
from lancefeed._chain.chain import Chain, column_names
from lancefeed._chain.comparing import with_window
from lancefeed_core.columns.form import Form
from lancefeed_core.messages import quoted, unknown
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.bucket import Bucket
from lancefeed_core.order.located import PADDED_SIZE
from lancefeed_core.order.slice import Slice
from lancefeed_core.query.context import MAX_OFFSETS, Context
from lancefeed_core.query.pack import MarkedPack, Pack
from lancefeed_core.query.sample import Sample
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_OVERLONG = {"raise": pb.Pack.REFUSE, "truncate": pb.Pack.TRUNCATE, "drop": pb.Pack.DROP}
_OVERLONG |= {"split": pb.Pack.SPLIT}


def random_split(
    chain: Chain, fractions: Iterable[float], seed: int, by: str | None
) -> list[Chain]:
    parts = shares("fractions", fractions)
    if not math.isclose(sum(parts), 1, abs_tol=1e-6):
        raise ValueError(f"fractions must add up to 1, not to {sum(parts):g}")
    edges = [0.0, *(min(1.0, round(edge, 12)) for edge in accumulate(parts[:-1])), 1.0]
    seed, by = integer("seed", seed), None if by is None else column_names([by])[0]
    samples = (Sample(seed, start, stop, by) for start, stop in pairwise(edges))
    return [chain.with_clause(each.as_share_of(chain.tables[0].clauses)) for each in samples]


def pack(
    chain: Chain,
    column: Any,
    length: int,
    marks: Mapping[str, Any],
    whole: bool,
    lengths: str | None,
    overlong: str,
) -> Chain:
    if chain.stages or chain.form != Form():
        raise ValueError(
            "pack() makes new rows, so put it before shuffle, batch, mix, take and the like"
        )
    if overlong not in _OVERLONG:
        raise ValueError(f"overlong is 'raise', 'split', 'truncate' or 'drop', not {overlong!r}")
    if not flag("whole", whole) and overlong != "raise":
        raise ValueError("overlong needs whole=True")
    names = column_names(column)
    bos, eos, padding = (_by_column(mark, marks[mark], names) for mark in ("bos", "eos", "padding"))
    pads = dict.fromkeys(names, "0") | padding
    has_padding = set(pads.values()) != {"0"}
    kind = MarkedPack if bos or has_padding or overlong == "split" else Pack
    clause = kind(
        columns=tuple(names),
        length=at_least(1, "length", length),
        eos=tuple((pads | eos)[name] for name in names) if eos else (),
        whole=bool(whole),
        lengths=None if lengths is None else column_names([lengths])[0],
        overlong=_OVERLONG[overlong],
        bos=tuple((pads | bos)[name] for name in names) if bos else (),
        padding=tuple(pads[name] for name in names) if has_padding else (),
    )
    return chain.with_clause(clause)


def _by_column(mark: str, value: Any, names: list[str]) -> dict[str, str]:
    """As JSON."""
    if not isinstance(value, Mapping):
        value = {} if value is None else dict.fromkeys(names[:1], value)
    for name in set(value) - set(names):
        raise ValueError(f"{mark}: {unknown('packed column', str(name), names)}")
    return {name: json.dumps(each, default=plain_value) for name, each in value.items()}


def with_context(chain: Chain, offsets: Any, by: str | None) -> Chain:
    if not isinstance(offsets, Mapping) or not all(
        isinstance(o, Iterable) for o in offsets.values()
    ):
        raise ValueError('with_context() takes {column: offsets}, such as {"action": range(16)}')
    if chain.form != Form():
        raise ValueError("put with_context() before fill_null(), pad() and as_supervised()")
    listed = (
        tuple(integer("an offset", each) for each in islice(own, MAX_OFFSETS + 1))
        for own in offsets.values()
    )
    pairs = tuple(zip(column_names(offsets), listed, strict=True))
    chain = chain.with_clause(Context(pairs, None if by is None else column_names([by])[0]))
    if chain.mixture or chain.change or any(isinstance(stage, Slice) for stage in chain.stages):
        return chain  # whose rows have been counted in the order as it is
    rows = chain.tables[0].plan.window_rows  # which is smaller, for larger rows
    return replace(chain, stages=tuple(with_window(stage, rows) for stage in chain.stages))


def remainder(chain: Chain, drop: Any, pad: Any) -> int:
    if isinstance(pad, str) and pad != "repeat":
        raise ValueError(f"pad_remainder is True, False or 'repeat', not {pad!r}")
    is_padded = isinstance(pad, str) or flag("pad_remainder", pad)
    if flag("drop_remainder", drop):
        if is_padded:
            raise ValueError("give drop_remainder or pad_remainder, not both")
        return pb.Batch.DROP
    if isinstance(pad, str):
        chain.require("copies", 'pad_remainder="repeat"')
        return pb.Batch.COPY
    return pb.Batch.PAD if is_padded else pb.Batch.KEEP


def bucketed(chain: Chain, batch: Batch, column: str, boundaries: Iterable[int] | None) -> Chain:
    chain.require("bucket", "bucket_by")
    (column,) = column_names([column])
    sizes = () if boundaries is None else tuple(integer("a boundary", size) for size in boundaries)
    chain = chain.then(Bucket(batch.rows, batch.remainder, column, sizes))
    (table,) = chain.tables
    chain = replace(chain, clauses_before_batch=len(table.clauses))
    table.ask(is_slow=True, lengths_of=column)
    if boundaries is not None:
        schema = chain.storage_schema
        kind = schema.field(column).type if column in schema.names else pa.null()
        if not sizes or not (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
            raise ValueError(
                f"boundaries are sizes to pad {quoted(column)} to, so it must be a list"
            )
        if PADDED_SIZE in schema.names:
            raise ValueError(f"boundaries need the name {PADDED_SIZE!r}: rename that with select()")
    return chain
