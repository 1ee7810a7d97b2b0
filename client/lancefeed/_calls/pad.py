"""`pad`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lancefeed._arguments import column_names, flag, unwrapped
from lancefeed._calls.leaves import check_free, ragged_leaves_of
from lancefeed._position.chained import Self
from lancefeed_core.columns.pad import Pad
from lancefeed_core.messages import unknown


def pad(
    self: Self,
    sizes: Mapping[str, int | Sequence[int | None] | None],
    *,
    value: Any = None,
    truncate: bool | str = False,
    mask: bool = False,
) -> Self:
    """Pads lists of different lengths, so that they make a dense array.

    Args:
        sizes: `{column: size}`, with a list of sizes for nested lists. A size of None is the
            longest in the batch.
        value: What the added places hold, or `{column: value}`. The default is 0, and -100 for
            `labels`.
        truncate: Cuts a longer row, which is otherwise an error. True and "right" keep its first
            items, and "left" keeps its last.
        mask: Adds a bool `<column>_mask`, which is false in the padding.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="tokens").pad({"tokens": 4})
        >>> next(iter(feed.batch(2)))["tokens"].tolist()
        [[1, 2, 3, 0], [4, 0, 0, 0]]
    """
    chain, mask = self._chain, flag("mask", mask)
    if not isinstance(sizes, Mapping):
        raise ValueError('pad() takes {column: size}, such as {"tokens": 128} or {"tokens": None}')
    if not isinstance(truncate, str):
        side = "right" if flag("truncate", truncate) else None
    elif (side := truncate) not in ("left", "right"):
        raise ValueError(f"truncate is True, False, 'left' or 'right', not {truncate!r}")
    pads = dict(chain.form.pads)
    if isinstance(value, Mapping) and (others := [name for name in value if name not in sizes]):
        raise ValueError(f"value: {unknown('padded column', str(others[0]), sizes)}")
    for name in column_names(sizes.keys()):
        check_free(chain, [f"{name}_mask"] if mask else [])
        for index, leaf in enumerate(ragged_leaves_of(chain, name)):
            mask_name = f"{name}_mask" if mask and index == 0 else None
            own = value.get(name) if isinstance(value, Mapping) else value
            if leaf.blank and len(sizes) > 1 and not isinstance(value, Mapping):
                own = None
            pads[leaf.name] = Pad.of(leaf, _sizes(sizes[name]), unwrapped(own), side, mask_name)
    return self._derive(replace(chain, form=replace(chain.form, pads=pads)))


def _sizes(given: Any) -> Any:
    given = unwrapped(given)
    return list(map(unwrapped, given)) if isinstance(given, list | tuple) else given
