"""`decode_audio`."""

from lancefeed._arguments import unwrapped
from lancefeed._calls.transform import transformed
from lancefeed._position.chained import Self
from lancefeed_core.media import AudioSettings


def decode_audio(
    self: Self,
    column: str,
    sample_rate: int,
    *,
    seconds: float | None = None,
    start: str = "first",
    on_error: str = "raise",
) -> Self:
    """Decodes sounds on the workers, to mono `float32` samples.

    Args:
        column: A column of encoded files or of Hugging Face's `{bytes, path}`.
        sample_rate: The samples in a second. Each sound is resampled to it.
        seconds: Cuts or pads each sound to this length, and adds `<column>_length` with the number
            of real samples. Without it, the batch is ragged.
        start: Where the clip starts: "first", "center", "random", or a column of seconds.
        on_error: With "mask", a broken file gives silence and a false `<column>_valid`. By default
            it raises.

    Example:
        >>> feed = lancefeed.Feed("sample/sounds").decode_audio("audio", 16_000, seconds=0.5)
        >>> next(iter(feed.batch(2)))["audio"].shape
        (2, 8000)
    """
    settings = AudioSettings(
        column=unwrapped(column),
        on_error=unwrapped(on_error),
        sample_rate=unwrapped(sample_rate),
        seconds=unwrapped(seconds),
        start=unwrapped(start),
    )
    return self._derive(transformed(self._chain, settings.name, settings.arguments, settings.call))
