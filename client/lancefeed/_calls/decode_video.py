"""`decode_video`."""

from collections.abc import Sequence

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
    """Decodes a clip of each video on the workers, to `uint8 [frames, height, width, 3]`.

    Args:
        column: A column of encoded files or of Hugging Face's `{bytes, path}`.
        size: `(height, width)`, or one number for both.
        frames: The frames in a clip.
        fps: The clip's frames in a second. Without it, they are spread over the whole video.
        start: Where the clip starts: "first", "center", "random", or a column of seconds.
        crop: "center", "random", or None to stretch. All the frames of a clip get the same crop.
        flip: Mirrors half of the clips.
        on_error: With "mask", a broken file gives zeros and a false `<column>_valid`. By default it
            raises.

    Example:
        >>> feed = lancefeed.Feed("sample/videos").decode_video("video", 16, frames=4)
        >>> next(iter(feed.batch(2)))["video"].shape
        (2, 4, 16, 16, 3)
    """
    settings = VideoSettings(
        column=unwrapped(column),
        on_error=unwrapped(on_error),
        size=unwrapped(size),
        crop=unwrapped(crop),
        flip=unwrapped(flip),
        scale=SCALE,
        ratio=RATIO,
        center_fraction=1,
        frames=unwrapped(frames),
        fps=unwrapped(fps),
        start=unwrapped(start),
    )
    return self._derive(transformed(self._chain, settings.name, settings.arguments, settings.call))
