"""`decode_video`."""

from collections.abc import Sequence
from typing import Any

from lancefeed._arguments import unwrapped
from lancefeed._calls.transform import transformed
from lancefeed._position.chained import Self
from lancefeed_core.media import RATIO, SCALE, VideoSettings


def decode_video(
    self: Self,
    column: str,
    size: int | Sequence[int],
    frames: int,
    *,
    fps: float | None = None,
    start: str = "first",
    crop: str | None = "center",
    flip: bool = False,
    on_error: str = "raise",
) -> Self:
    """Decodes a clip on the workers, to `uint8 [frames, height, width, 3]` with one crop.

    Args:
        fps: The clip's rate. Without one, its frames are spread over the whole video.
        start: "first", "center", "random", or a column of seconds.
    """
    given: Any = column, on_error, size, crop, flip, SCALE, RATIO, 1, frames, fps, start
    settings = VideoSettings(*map(unwrapped, given))
    return self._derive(transformed(self._chain, settings.name, settings.arguments, settings.call))
