"""`pack`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lancefeed._arguments import at_least, column_names, flag, plain_value
from lancefeed._calls.sql import types_of
from lancefeed._chain.chain import Chain
from lancefeed._position.chained import Columns, Self
from lancefeed_core.columns.describe import IGNORED_LABEL, are_labels
from lancefeed_core.columns.form import Form
from lancefeed_core.columns.schemas import is_list
from lancefeed_core.messages import unknown
from lancefeed_core.order.anew import Anew
from lancefeed_core.order.resample import Resample
from lancefeed_core.order.stratified import Stratified
from lancefeed_core.query.pack import Pack
from lancefeed_core.query.select import quote_name
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_OVERLONG = {"raise": pb.Pack.REFUSE, "truncate": pb.Pack.TRUNCATE, "drop": pb.Pack.DROP}
_OVERLONG |= {"split": pb.Pack.SPLIT}


def pack(
    self: Self,
    column: Columns,
    length: int,
    *,
    eos: Any = None,
    whole: bool = False,
    lengths: str | None = None,
    overlong: str = "raise",
    bos: Any = None,
    padding: Any = None,
    on_error: str = "raise",
    carry: Columns = (),
) -> Self:
    """Joins documents of tokens into sequences of one length.

    Each row then has `column`, `segment_ids` and `positions`. The segments number the documents in
    a sequence from 1, and the positions count from 0 in each. Both are 0 in padding.

    Args:
        column: A column of lists of numbers, or several whose lists are aligned.
        length: The items in a sequence.
        eos: A token that follows each document in the first column, or `{column: token}`.
        whole: Cuts no document, at the price of a little padding.
        lengths: A stored column with the lists' lengths, which saves reading the lists to plan.
        overlong: With `whole`, what happens to a document that cannot fit: "raise", "split",
            "truncate" or "drop".
        bos: A token that comes before each document, given as for `eos`.
        padding: What fills a sequence up, given as for `eos`. The default is 0, and -100 for
            `labels`.
        on_error: With "mask", a document that has a null or a wrong length becomes padding. By
            default it raises.
        carry: With `whole`, other columns to keep, such as `["images"]`. A sequence has each as one
            list of its documents' values.

    Example:
        >>> first = next(iter(lancefeed.Feed("sample/reviews").pack("tokens", 8, eos=15)))
        >>> first["tokens"].tolist()
        [1, 2, 3, 15, 4, 15, 5, 6]
        >>> first["segment_ids"].tolist()
        [1, 1, 1, 1, 2, 2, 3, 3]
    """
    chain = self._chain
    if any(isinstance(stage, Resample) for stage in chain.stages):
        raise ValueError(
            "pack() cannot follow resample(), since each epoch would have another number of "
            "sequences: mix() packs of the filtered rows instead"
        )
    if on_error not in ("raise", "mask"):
        raise ValueError(f"on_error is 'raise' or 'mask', not {on_error!r}")
    shuffle = chain.stages[0] if len(chain.stages) == 1 else None
    anew = Anew(shuffle.seed, shuffle.reshuffle) if isinstance(shuffle, Stratified) else None
    if (chain.stages and not anew) or chain.form != Form():
        raise ValueError("pack() makes new rows, so put it before batch, mix, take and the like")
    if isinstance(shuffle, Stratified) and shuffle.exact:
        raise ValueError("a shuffle before pack() cannot be exact: leave exact=True out")
    if overlong not in _OVERLONG:
        raise ValueError(f"overlong is 'raise', 'split', 'truncate' or 'drop', not {overlong!r}")
    if not flag("whole", whole) and overlong != "raise":
        raise ValueError("overlong needs whole=True")
    names = column_names(column)
    bos, eos = _by_column("bos", bos, names), _by_column("eos", eos, names)
    given = _by_column("padding", padding, names)
    labels = {name: str(IGNORED_LABEL) for name in names if _holds_labels(chain, name)}
    pads = dict.fromkeys(names, "0") | labels | given
    clause = Pack(
        columns=tuple(names),
        length=at_least(1, "length", length),
        eos=tuple((pads | eos)[name] for name in names) if eos else (),
        whole=bool(whole),
        lengths=None if lengths is None else column_names([lengths])[0],
        overlong=_OVERLONG[overlong],
        bos=tuple((pads | bos)[name] for name in names) if bos else (),
        padding=tuple((labels | given).get(name, "null") for name in names),
        seed=anew.seed if anew else None,
        masks_errors=on_error == "mask",
        carry=tuple(column_names(carry)) if len(carry) else (),
    )
    return self._derive(replace(chain.with_clause(clause), stages=(anew,) if anew else ()))


def _holds_labels(chain: Chain, name: str) -> bool:
    (kind,) = (
        types_of(chain, [quote_name(name)]) if name.lower().endswith("labels") else [pa.null()]
    )
    # An unsigned one is refused by the worker, since -100 does not fit it.
    is_unsigned = (
        name == "labels" and is_list(kind) and pa.types.is_unsigned_integer(kind.value_type)
    )
    return is_unsigned or (is_list(kind) and are_labels(name, kind.value_type))


def _by_column(mark: str, value: Any, names: list[str]) -> dict[str, str]:
    """Returns each column's value as JSON."""
    if not isinstance(value, Mapping):
        value = {} if value is None else dict.fromkeys(names[:1], value)
    if others := [name for name in value if name not in names]:
        raise ValueError(f"{mark}: {unknown('packed column', str(others[0]), names)}")
    return {name: json.dumps(each, default=plain_value) for name, each in value.items()}
