"""`decode_image`."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from lancefeed._arguments import unwrapped
from lancefeed._calls.transform import transformed
from lancefeed._chain.chain import Chain
from lancefeed._position.chained import Self
from lancefeed_core.media import RATIO, SCALE, SIDES, ImageSettings
from lancefeed_core.query.classify import Classify
from lancefeed_core.query.select import meaning_of
from lancefeed_core.query.transform import Transform


def decode_image(
    self: Self,
    column: str,
    size: int | Sequence[int] | Sequence[Sequence[int]] | None,
    *,
    crop: str | None = "center",
    flip: bool = False,
    on_error: str = "raise",
    scale: Sequence[float] = SCALE,
    ratio: Sequence[float] = RATIO,
    center_fraction: float = 1.0,
    antialias: bool = False,
    view: int | None = None,
    mode: str = "rgb",
    boxes: str | None = None,
    shrink: int | None = None,
) -> Self:
    """Decodes, crops and resizes images on the workers, to `uint8 [height, width, 3]`.

    Args:
        column: A column of encoded files or of Hugging Face's `{bytes, path}`, or of lists of
            those.
        size: `(height, width)`, or one number for both. With a list of such pairs, each image takes
            the nearest to its own shape. With None, each keeps its size, and the batch is ragged.
        crop: "center"; "random", for a random resized crop; "pad", to fit the whole image in
            between zeros; or None, to stretch it.
        flip: Mirrors half of the images.
        on_error: With "mask", a broken file gives zeros and a false `<column>_valid`. By default it
            raises.
        scale: The range of a random crop's share of the area.
        ratio: The range of a random crop's width over its height.
        center_fraction: A centre crop's share of the largest one. ImageNet's is 0.875.
        antialias: Resizes JPEGs exactly as Pillow does, at about half the speed.
        view: Calls with the same view get the same crop and flip, and other views get independent
            ones. By default, each further copy of one column gets the next view.
        mode: "rgb"; "gray", for `[h, w, 1]`; or "labels", for a mask's stored values as `int32 [h,
            w]`.
        boxes: A column of `[x0, y0, x1, y1]` in pixels, or of lists of those. The boxes follow the
            crop and the flip.
        shrink: First scales the short side down to at most this. The worker keeps those pixels, so
            that it decodes each file only once.

    Example:
        >>> feed = lancefeed.Feed("sample/photos").decode_image("image", 32, crop="random")
        >>> next(iter(feed.batch(2)))["image"].shape
        (2, 32, 32, 3)
    """
    size = unwrapped(size)
    is_listed = isinstance(size, list | tuple) and any(np.ndim(each) for each in size)
    sizes: Any = list(map(unwrapped, size)) if is_listed and isinstance(size, Sequence) else None
    if keeps_size := size is None:
        size, crop = 1, None if crop == "center" else crop
    given: dict[str, Any] = {
        "column": column,
        "size": sizes[0] if sizes else size,
        "sizes": sizes,
        "keeps_size": keeps_size,
        "crop": crop,
        "flip": flip,
        "on_error": on_error,
        "scale": scale,
        "ratio": ratio,
        "center_fraction": center_fraction,
        "antialias": antialias,
        "view": view,
        "mode": mode,
        "boxes": boxes,
        "shrink": shrink,
    }
    settings = ImageSettings(**{name: unwrapped(value) for name, value in given.items()})
    chain, arguments = self._chain, settings.arguments
    if settings.sizes:
        chain = _by_size(chain, settings.sizes)
    twins = _twins(chain, arguments)
    own = arguments | {"view": twins} if twins else arguments
    return self._derive(transformed(chain, settings.name, own, settings.call, arguments))


def _by_size(chain: Chain, sizes: list[tuple[int, int]]) -> Chain:
    if chain.order.batch:
        raise ValueError("with a list of sizes, put decode_image() before batch()")
    if not {*SIDES} <= {*chain.storage_schema.names}:
        raise ValueError(
            "with a list of sizes, each image goes by the columns height and width, which "
            "`lancefeed import` writes: select them, or make them with with_columns()"
        )
    return chain.with_clause(Classify(SIDES, sizes=tuple(side for size in sizes for side in size)))


def _twins(chain: Chain, arguments: dict[str, Any]) -> int:
    """Returns how many earlier calls crop a copy of the same column at random, and name no view."""
    clauses = chain.tables[0].written
    earlier = (
        (json.loads(each.arguments), clauses[:at])
        for at, each in enumerate(clauses)
        if isinstance(each, Transform) and each.name == ImageSettings.name
    )
    own = meaning_of(arguments["column"], clauses)
    return _is_random_by_default(arguments) and sum(
        _is_random_by_default(other) and meaning_of(other["column"], before) == own
        for other, before in earlier
    )


def _is_random_by_default(arguments: dict[str, Any]) -> bool:
    return "view" not in arguments and (arguments["crop"] == "random" or arguments["flip"])
