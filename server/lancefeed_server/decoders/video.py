"""`decode_video`: it seeks, and decodes only the clip."""

import bisect
import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av
import numpy as np
import pyarrow as pa
from av.video.reformatter import VideoReformatter

from lancefeed_core.media import VideoSettings
from lancefeed_server.decoders.containers import end_of, opened
from lancefeed_server.decoders.crops import Crop, crops_of
from lancefeed_server.decoders.decoder import Decoder, built_in
from lancefeed_server.decoders.encoded import Files, Starts, as_tensors, each_row, result
from lancefeed_server.storage.blobs import Blobs

MAX_PIXELS = 8192 * 4320
MAX_SECONDS = 24 * 3600
_MISSING_SECONDS = 2.0
_EARLY_SECONDS = 1e-3  # a frame's time may have been rounded to milliseconds


class _VideoDecoder(Decoder):
    settings_type, opens_blobs = VideoSettings, True


def decoder(arguments: dict[str, Any]) -> Decoder:
    return _VideoDecoder(built_in(decode_video), arguments)


def decode_video(
    batch: pa.RecordBatch, seeds: np.ndarray, settings: VideoSettings, blobs: Blobs | None = None
) -> pa.RecordBatch:
    """Decodes a clip for each row. With `blobs`, the column holds the ids of the rows to open."""
    name, crops = settings.column, crops_of(settings, seeds)
    starts = Starts(settings.start, batch, seeds)
    files = blobs(batch[name]) if blobs else Files(name, batch[name], "video")
    clips = np.zeros((len(batch), settings.frames, *settings.size, 3), np.uint8)
    tools = VideoReformatter(), VideoReformatter()

    def decode(row: int) -> None:
        if (file := files[row]) is None:
            raise ValueError("the video is null")
        with opened(io.BytesIO(file) if isinstance(file, bytes) else file, "video") as found:
            video = _Video(*found)
            frames = video.frames_at(_times(video, settings, starts, row))
            for out, frame in zip(clips[row], frames, strict=True):
                out[:] = _cropped(frame, video.pixel_width, crops[row], *tools)

    is_valid = each_row(settings, len(batch), decode)
    clips[~is_valid] = 0
    return result(settings, {name: as_tensors(clips)}, is_valid)


def _times(video: "_Video", settings: VideoSettings, starts: Starts, row: int) -> np.ndarray:
    seconds, steps = video.seconds(), np.arange(settings.frames)
    if seconds > MAX_SECONDS:
        raise ValueError(
            f"the video is longer than {MAX_SECONDS // 3600} hours, which is the limit"
        )
    start = starts.within(row, seconds - settings.frames / settings.fps if settings.fps else 0)
    if start > seconds and start > (seconds := video.measured_seconds()):
        raise ValueError(f"its start, {start:g} s, is past the end of the video")
    if settings.fps:
        return start + steps / settings.fps
    return start + (steps + 0.5) / settings.frames * (seconds - start)


def _orientation(frame: Any) -> tuple[int, bool]:
    """Returns its quarter turns to the left, and whether it is mirrored before them."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 0, False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].astype(float)
    sign = -1 if a * d < b * c else 1
    return round(-np.arctan2(sign * b, sign * a) / (np.pi / 2)) % 4, sign < 0


def _cropped(frame: Any, pixel_width: float, crop: Crop, scaler: Any, painter: Any) -> np.ndarray:
    """Crops and scales one frame. The whole frame is scaled so that the crop has its size."""
    (turns, is_mirrored), (down, across) = _orientation(frame), crop.settings.size
    width, height = (max(1, round(frame.width * pixel_width)), frame.height)[
        :: -1 if turns % 2 else 1
    ]
    left, top, right, bottom = crop.box(width, height)
    wide, high = across / (right - left), down / (bottom - top)
    size = max(across, round(width * wide)), max(down, round(height * high))
    width, height = size[:: -1 if turns % 2 else 1]
    # In one pass with the colours, FFmpeg takes three times as long and darkens the picture.
    between = None if frame.format.name.startswith("yuv") else "rgb24"
    scaled = scaler.reformat(frame, width, height, between, threads=1)
    scaled = painter.reformat(scaled, format="rgb24", threads=1)
    left, top = min(round(left * wide), size[0] - across), min(round(top * high), size[1] - down)
    pixels = scaled.to_ndarray()[:, :: -1 if is_mirrored else 1]
    pixels = np.rot90(pixels, turns)[top : top + down, left : left + across]
    return pixels[:, ::-1] if crop.is_flipped else pixels


class _Video:
    """Times are seconds from its first frame. Timestamps are its stream's own."""

    def __init__(self, container: Any, stream: Any) -> None:
        if stream.width * stream.height > MAX_PIXELS:
            raise ValueError(f"the video has more than {MAX_PIXELS:,} pixels in a frame")
        stream.codec_context.options["max_pixels"] = str(2 * MAX_PIXELS)  # if its header lies
        self._container, self._stream = container, stream
        self._first, self._tick = stream.start_time or 0, float(stream.time_base)
        self.pixel_width = min(8, max(1 / 8, float(stream.sample_aspect_ratio or 1)))
        self._earliest = 0 if container.format.name in ("avi", "flv") else -(1 << 62)  # for a seek
        self._delay: int | None = None
        if container.format.name == "avi":  # which has only the times of decoding
            self._first, self._delay = 0, self._packets_before_a_frame()

    def seconds(self) -> float:
        return (self._stream.duration or 0) * self._tick or self.measured_seconds()

    def measured_seconds(self) -> float:
        """Measures the duration from the packets.

        A header may have no duration, or one that ends before a frame that is shown for long.
        """
        for stamp in (self._first + int(2 * MAX_SECONDS / self._tick), 0):
            with suppress(av.FFmpegError):  # not every format can seek past its end
                self._container.seek(stamp, stream=self._stream)
                if ends := [
                    end_of(p) for p in self._container.demux(self._stream) if p.pts is not None
                ]:
                    return (max(ends) - self._first) * self._tick
        return 0

    def _packets_before_a_frame(self) -> int:
        packets = enumerate(self._container.demux(self._stream))
        return next((count for count, packet in packets if packet.decode()), 0)

    def frames_at(self, times: np.ndarray) -> Iterator[Any]:
        """Returns the frame that is on show at each time. The last one stays on show."""
        stamps = (self._first + (times + _EARLY_SECONDS) / self._tick).astype(np.int64).tolist()
        shown = coming = None
        for stamp in stamps:
            if shown is None or (coming is not None and self._key_before(stamp) > coming.pts):
                shown, frames = self._seek(stamp, stamps)
                coming = next(frames, None)
            while coming is not None and coming.pts <= stamp:
                shown, coming = coming, next(frames, None)
            yield shown

    def _key_before(self, stamp: int) -> float:
        """Returns the timestamp of the last key frame up to there, as far as the file's index
        tells."""
        entries = self._stream.index_entries
        found = entries.search_timestamp(stamp) if len(entries) else -1
        return entries[found].timestamp if found >= 0 else -np.inf

    def _seek(self, stamp: int, wanted: list[int]) -> tuple[Any, Iterator[Any]]:
        """Seeks to a key frame at or before the wanted time.

        A seek goes by the time of decoding, so it can land after the frame that is wanted.
        """
        back = 0
        while True:
            self._container.seek(max(stamp - back, self._earliest), stream=self._stream)
            frames = self._decoded(wanted) if self._delay is None else self._counted(wanted)
            first = next(frames, None)
            is_at_start = stamp - back < self._first - 1 / self._tick
            if first is not None and (first.pts <= stamp or is_at_start):
                return first, frames
            if is_at_start:
                raise ValueError("the video has no frame that can be decoded")
            back = 2 * back + int(0.5 / self._tick) + 1

    def _decoded(self, wanted: list[int]) -> Iterator[Any]:
        """Yields the frames up to the wanted times.

        It passes over the frames that no other needs, and that are not on show when wanted.
        """
        codec, end = self._stream.codec_context, -np.inf
        seen: list[int] = []
        for packet in self._container.demux(self._stream):
            if packet.pts is not None:
                at = bisect.bisect_left(wanted, packet.pts)
                later = bisect.bisect_right(seen, packet.pts)
                is_replaced = later < len(seen) and at < len(wanted) and seen[later] <= wanted[at]
                codec.skip_frame = "NONREF" if is_replaced else "DEFAULT"
                seen.insert(later, packet.pts)
                end = max(end, end_of(packet))
            for frame in codec.decode(packet if packet.size else None):
                if frame.pts is None:
                    raise ValueError("the video's frames have no timestamps")
                yield frame
        if seen:
            self._check_whole(end, wanted)

    def _counted(self, wanted: list[int]) -> Iterator[Any]:
        """Frames come out in the order of showing, each a fixed number of packets late."""
        times: deque[int] = deque(maxlen=(self._delay or 0) + 1)
        end = None
        for packet in self._container.demux(self._stream):
            if packet.size:
                times.append(end := packet.dts)
            elif len(times) == times.maxlen:
                times.popleft()  # of a packet that gave no frame
            for frame in self._stream.codec_context.decode(packet if packet.size else None):
                if times:
                    frame.pts = times.popleft()
                    yield frame
        if end is not None:
            self._check_whole(end, wanted)

    def _check_whole(self, end: float, wanted: list[int]) -> None:
        stated = self._first + (self._stream.duration or 0)
        if min(stated, wanted[-1]) - end > _MISSING_SECONDS / self._tick:
            raise ValueError("the video has been cut short")
