"""The calls that have the workers make new values: decoders, context and users' functions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from lancefeed._arguments import unwrapped
from lancefeed._chain import media_calls, row_calls
from lancefeed._chain.chain import Chain
from lancefeed._passes import Passes
from lancefeed_core.media import AudioSettings, ImageSettings, VideoSettings

_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)  # of a random crop
Self = TypeVar("Self", bound="WorkerCalls")


class WorkerCalls:
    _chain: Chain
    _passes: Passes

    def _derive(self: Self, chain: Chain) -> Self:
        raise NotImplementedError

    def transform(self: Self, name: str, /, **arguments: Any) -> Self:
        """Runs a function on the workers: `transform("tokenize", column="text")`.

        Args:
            name: Of a function that the workers' operator registered with `@lancefeed.transform`.
            arguments: JSON values, which it gets as keyword arguments.
        """
        return self._derive(self._chain.transform(name, arguments, "transform()"))

    def decode_image(
        self: Self,
        column: str,
        size: int | Sequence[int],
        *,
        crop: str | None = "center",
        flip: bool = False,
        on_error: str = "raise",
        scale: Sequence[float] = _SCALE,
        ratio: Sequence[float] = _RATIO,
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
            size: (height, width), or one number for both.
            crop: "center", "random" for a random resized crop, or None to stretch.
            flip: Mirrors half of the images.
            on_error: "raise" fails the step. "mask" gives zeros and a bool `<column>_valid`.
            scale: The range of a random crop's share of the area.
            ratio: The range of its width over its height.
            center_fraction: A centre crop's share of the largest one; 0.875 is ImageNet's.
            antialias: Resizes JPEGs exactly as Pillow does, at about half the speed.
            view: Calls with the same one get the same crop and flip. None is 0.
            mode: Or "gray", for `[h, w, 1]`; or "labels", for the stored values as `int32 [h, w]`.
            boxes: A column of `[x0, y0, x1, y1]` in pixels, which follow into the output's.
            shrink: First scales the short side down to this, a step that `--cache-dir` keeps.
        """
        given: Any = column, on_error, size, crop, flip, scale, ratio, center_fraction, antialias
        settings = ImageSettings(*map(unwrapped, (*given, view, mode, boxes, shrink)))
        return self._derive(media_calls.decoded(self._chain, settings, self._passes.family.warn))

    def decode_audio(
        self: Self,
        column: str,
        sample_rate: int,
        *,
        seconds: float | None = None,
        start: str = "first",
        on_error: str = "raise",
    ) -> Self:
        """Decodes sound on the workers, to mono `float32` at that rate.

        Args:
            seconds: Cuts or pads each to this length, and adds `<column>_length`.
            start: "first", "center", "random", or a column of seconds.
        """
        settings = AudioSettings(*map(unwrapped, (column, on_error, sample_rate, seconds, start)))
        return self._derive(media_calls.decoded(self._chain, settings))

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
        given: Any = column, on_error, size, crop, flip, _SCALE, _RATIO, 1, frames, fps, start
        return self._derive(media_calls.decoded(self._chain, VideoSettings(*map(unwrapped, given))))

    def with_context(
        self: Self, offsets: Mapping[str, Iterable[int]], *, by: str | None = None
    ) -> Self:
        """Gives columns their values in neighbouring rows: `with_context({"action": range(16)})`.

        Each gets an axis, and a bool `<column>_mask` that is false where the edge row stands in.

        Args:
            by: A column. No context reaches across a change of its value.
        """
        return self._derive(row_calls.with_context(self._chain, offsets, by))
