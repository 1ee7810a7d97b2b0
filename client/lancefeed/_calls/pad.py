"""`pad`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lancefeed._arguments import column_names, flag, unwrapped
from lancefeed._calls.chained import Self
from lancefeed._calls.leaves import check_free, ragged_leaves_of
from lancefeed_core.columns.pad import Pad


def pad(
    self: Self,
    sizes: Mapping[str, int | Sequence[int | None] | None],
    *,
    value: Any = 0,
    truncate: bool | str = False,
    mask: bool = False,
) -> Self:
    """Makes ragged columns dense: `pad({"tokens": 128})`.

    Args:
        sizes: For each column, a size for each ragged dimension. None is the batch's longest.
        value: What the added places hold.
        truncate: Cuts a longer row, which is otherwise an error. True and "right" keep its
            first items, and "left" its last.
        mask: Adds a bool `<column>_mask`.
    """
    chain, mask = self._chain, flag("mask", mask)
    if not isinstance(sizes, Mapping):
        raise ValueError('pad() takes {column: size}, such as {"tokens": 128} or {"tokens": None}')
    if not isinstance(truncate, str):
        side = "right" if flag("truncate", truncate) else None
    elif (side := truncate) not in ("left", "right"):
        raise ValueError(f"truncate is True, False, 'left' or 'right', not {truncate!r}")
    pads, value = dict(chain.form.pads), unwrapped(value)
    for name in column_names(sizes.keys()):
        check_free(chain, [f"{name}_mask"] if mask else [])
        for index, leaf in enumerate(ragged_leaves_of(chain, name)):
            mask_name = f"{name}_mask" if mask and index == 0 else None
            pads[leaf.name] = Pad.of(leaf, _sizes(sizes[name]), value, side, mask_name)
    return self._derive(replace(chain, form=replace(chain.form, pads=pads)))


def _sizes(given: Any) -> Any:
    given = unwrapped(given)
    return list(map(unwrapped, given)) if isinstance(given, list | tuple) else given
