"""What a media file's header says, for `lancefeed describe --stats`."""

import io
from contextlib import suppress

from lancefeed_core.image_files import upright_size


def facts_of(data: bytes) -> dict[str, float]:
    """Returns the size, rate or duration of a media file.

    It returns nothing for other bytes, and for a kind of file whose extra is not installed.
    """
    if size := upright_size(data):
        return {"width": size[1], "height": size[0]}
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
