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
    """Decodes sound on the workers, to mono `float32` at that rate.

    Args:
        seconds: Cuts or pads each to this length, and adds `<column>_length`.
        start: "first", "center", "random", or a column of seconds.
    """
    settings = AudioSettings(*map(unwrapped, (column, on_error, sample_rate, seconds, start)))
    return self._derive(transformed(self._chain, settings.name, settings.arguments, settings.call))
