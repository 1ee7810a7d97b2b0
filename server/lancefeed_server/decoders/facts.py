"""What a media file's header says, for `lancefeed describe --stats`."""

import io
from contextlib import suppress


def facts_of(data: bytes) -> dict[str, float]:
    """Empty for other bytes, and for a kind of file whose extra is not installed."""
    with suppress(Exception):  # readers raise all kinds for what is not theirs
        from lancefeed_server.decoders.pixels import header_of

        image = header_of(data)
        return {"width": image.width, "height": image.height}
    for kind in ("video", "audio"):
        with suppress(ValueError, ImportError):
            from lancefeed_server.decoders.containers import opened

            with opened(io.BytesIO(data), kind) as (container, stream):
                seconds = {"seconds": container.duration / 1e6} if container.duration else {}
                if kind == "audio":
                    return {"sample rate": stream.rate, "channels": stream.channels} | seconds
                rate = {"fps": float(stream.average_rate)} if stream.average_rate else {}
                return {"width": stream.width, "height": stream.height} | rate | seconds
    return {}
