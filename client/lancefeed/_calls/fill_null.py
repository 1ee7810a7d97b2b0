"""`fill_null`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lancefeed._arguments import column_names, flag, unwrapped
from lancefeed._calls.leaves import check_free, leaves_of
from lancefeed._chain.chain import Chain
from lancefeed._position.chained import Self
from lancefeed_core.columns.describe import Leaf, describe_column
from lancefeed_core.columns.fill import encode, suits


def fill_null(self: Self, value: Any, *, mask: bool = False) -> Self:
    """Replaces nulls and NaN with a value. An array of integers, bools or times cannot hold a null.

    Args:
        value: `{column: value}`, or one value for every column of its kind.
        mask: Adds a bool `<column>_valid`, which is false where a value was filled in.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="age").fill_null({"age": 0}, mask=True)
        >>> next(iter(feed.batch(3)))
        {'age': array([31,  0, 45]), 'age_valid': array([ True, False,  True])}
    """
    chain, mask = self._chain, flag("mask", mask)
    if isinstance(value, Mapping):
        names = column_names(value.keys())
        chosen = [
            (leaf, unwrapped(value[name])) for name in names for leaf in leaves_of(chain, name)
        ]
    else:
        value = unwrapped(value)
        chosen = [(leaf, value) for leaf in _all_leaves(chain) if suits(value, leaf)]
        names = list(dict.fromkeys(leaf.path[0] for leaf, _ in chosen))
        if not chosen:
            raise ValueError(f"no column can be filled with {value!r}")
    form = chain.form
    # What an earlier call filled has no nulls left.
    fills = {leaf.name: encode(one, leaf) for leaf, one in chosen if leaf.name not in form.fills}
    masks = [name for name in names if mask and name not in form.null_masks]
    check_free(chain, [f"{name}_valid" for name in masks])
    form = replace(form, fills={**form.fills, **fills}, null_masks=(*form.null_masks, *masks))
    return self._derive(replace(chain, form=form))


def _all_leaves(chain: Chain) -> list[Leaf]:
    leaves: list[Leaf] = []
    for index in range(len(chain.storage_schema)):
        with suppress(ValueError):  # a later select may drop a column that has no tensor form
            leaves += describe_column(chain.storage_schema, index).leaves
    return leaves
