"""Opens sound and video files with PyAV, from their bytes alone."""

from collections.abc import Iterator
from typing import IO, Any

import av

from lancefeed_core.contexts import contextmanager

# Not playlists or the like, which would have FFmpeg open other files and URLs.
_OPTIONS = {
    "format_whitelist": "wav,w64,aiff,nistsphere,flac,mp3,ogg,aac,mov,matroska,avi,mpegts,flv,gif",
    "protocol_whitelist": "none",
}


@contextmanager
def opened(file: IO[bytes], kind: str) -> Iterator[tuple[Any, Any]]:
    """Opens the file, and gives the container and its stream of "audio" or "video".

    Any failure is a `ValueError`.
    """
    try:
        container = av.open(file, "r", container_options=_OPTIONS, metadata_errors="ignore")
    except av.FFmpegError:
        raise ValueError(f"the bytes are not a whole {kind} file of a known format") from None
    with container:
        streams = [
            stream
            for stream in getattr(container.streams, kind)
            if av.stream.Disposition.attached_pic not in stream.disposition
        ]
        if not streams or streams[0].codec_context is None:
            raise ValueError(f"the file has no {kind} that can be decoded")
        streams[0].thread_count = 1
        try:
            yield container, streams[0]
        except av.FFmpegError as error:
            raise ValueError(f"the {kind} is damaged ({error.strerror})") from None


def end_of(packet: Any) -> int:
    """Returns the time at which a packet ends.

    Ogg Vorbis may end in a negative duration, which has wrapped. FLV's have none.
    """
    rate = packet.stream.type == "video" and packet.stream.guessed_rate
    duration = packet.duration or (round(1 / rate / packet.time_base) if rate else 0)
    return packet.pts + (duration - (1 << 32) if 1 << 31 <= duration < 1 << 32 else duration)


def seconds_of(file: IO[bytes], kind: str) -> float:
    """Measures the duration by the packets, since a header may lack it or only estimate it."""
    with opened(file, kind) as (container, stream):
        ends = [
            (packet.pts, end_of(packet))
            for packet in container.demux(stream)
            if packet.pts is not None
        ]
        if not ends:
            raise ValueError(f"the file has no {kind} in it")
        is_made_up = stream.start_time is None or container.format.name == "avi"
        start = min(ends)[0] if is_made_up else stream.start_time
        return float((max(end for _, end in ends) - start) * stream.time_base)
