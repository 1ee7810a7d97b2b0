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
    """Decodes images on the workers, to RGB `uint8 [height, width, 3]`.

    Args:
        column: Encoded bytes or a Hugging Face `{bytes, path}` struct, or a list of those.
        size: (height, width), or one number for both. With a list of such pairs, each image takes
            the one nearest in shape to its columns `height` and `width`, and a batch has one size.
            With None, each keeps its own size, and the batch is ragged.
        crop: "center", "random" for a random resized crop, "pad" to fit the whole image in
            between zeros, or None to stretch.
        flip: Mirrors half of the images.
        on_error: "raise" fails the step. "mask" gives zeros and a bool `<column>_valid`.
        scale: The range of a random crop's share of the area.
        ratio: The range of its width over its height.
        center_fraction: A centre crop's share of the largest one; 0.875 is ImageNet's.
        antialias: Resizes JPEGs exactly as Pillow does, at about half the speed.
        view: Calls with the same one get the same crop and flip. None is 0, or for a further
            copy of one column the next number.
        mode: Or "gray", for `[h, w, 1]`; or "labels", for the stored values as `int32 [h, w]`.
        boxes: A column of `[x0, y0, x1, y1]` in pixels, which follow into the output's.
        shrink: First scales the short side down to this, a step that `--cache-dir` keeps.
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
    """How many earlier calls crop a copy of the same column at random, and name no view."""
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
