"""`decode_audio`."""

import io
import math
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
import pyarrow as pa
import soxr

from lancefeed_core.arrays import running_total
from lancefeed_core.media import MAX_SAMPLE_RATE, MAX_SOUND_SECONDS, AudioSettings
from lancefeed_server.decoders.containers import opened
from lancefeed_server.decoders.decoder import Decoder, built_in
from lancefeed_server.decoders.encoded import Files, Starts, each_row, result
from lancefeed_server.decoders.flac import Flac, NotPlain, is_joined

_FILTER_SAMPLES = 256  # more than the resampler looks to either side
_MISSING_SECONDS = 0.25
_FREE_BAD_PACKETS = 8
_EXACT_FORMATS = {"wav", "flac", "mov"}  # whose headers do not estimate the duration
_TOO_LONG = f"the sound is longer than {MAX_SOUND_SECONDS:,} s, which is the limit"


class _AudioDecoder(Decoder):
    settings_type = AudioSettings


def decoder(arguments: dict[str, Any]) -> Decoder:
    return _AudioDecoder(built_in(decode_audio), arguments)


def decode_audio(
    batch: pa.RecordBatch, seeds: np.ndarray, settings: AudioSettings
) -> pa.RecordBatch:
    name, rate, seconds = settings.column, settings.sample_rate, settings.seconds
    files, starts = Files(name, batch[name], "sound"), Starts(settings.start, batch, seeds)
    size = seconds and max(1, round(seconds * rate))
    clips = [np.zeros(0, np.float32)] * len(batch)

    def read(sound: _Sound | _Flac, row: int) -> tuple[float, np.ndarray, int]:
        """Returns where the clip starts, the samples around it, and how many come before those."""
        start = starts.fixed(row)
        if start is None and sound.can_seek:
            start = starts.within(row, sound.stated_seconds - (seconds or 0))
        if start is None:
            samples, skipped = sound.between(0, np.inf)
            return starts.within(row, len(samples) / sound.rate - (seconds or 0)), samples, skipped
        margin = _FILTER_SAMPLES / min(rate, sound.rate)
        return start, *sound.between(start - margin, start + (seconds or np.inf) + margin)

    def decode(row: int) -> None:
        if is_joined(data := files[row]):
            raise ValueError(
                "it is several FLAC files joined end to end: store each in a row of its own, "
                "or encode them again as one"
            )
        sound: _Sound | _Flac
        try:
            start, samples, skipped = read(sound := _Flac(data), row)
        except NotPlain:  # FFmpeg reads all else, and says what is wrong
            with opened(io.BytesIO(data), "audio") as found:
                start, samples, skipped = read(sound := _Sound(*found), row)
        margin = _FILTER_SAMPLES / min(rate, sound.rate)
        first = round(start * rate)
        if first and first * sound.rate >= (skipped + len(samples)) * rate:
            raise ValueError(f"its start, {start:g} s, is past the end of the sound")
        # Resampling begins where both rates have a sample, so a clip is a slice of the whole.
        begin = sound.rate // math.gcd(rate, sound.rate)
        begin *= max(0, int((start - margin) * sound.rate) // begin)
        end = int((start + seconds + margin) * sound.rate) if seconds else skipped + len(samples)
        if skipped > begin:
            samples = np.pad(samples, (skipped - begin, 0))
        samples = samples[max(0, begin - skipped) :][: end - begin]
        if sound.rate != rate:
            samples = soxr.resample(samples, sound.rate, rate)
        clips[row] = samples[first - begin * rate // sound.rate :][: size or None].copy()

    is_valid = each_row(settings, len(batch), decode)
    lengths = np.array(list(map(len, clips)), np.int32)
    if not size:
        values = np.concatenate([np.zeros(0, np.float32), *clips])
        return result(
            settings,
            {name: pa.LargeListArray.from_arrays(running_total(lengths), values)},
            is_valid,
        )
    dense = np.zeros((len(batch), int(size)), np.float32)
    for out, clip in zip(dense, clips, strict=True):
        out[: len(clip)] = clip
    column = pa.FixedSizeListArray.from_arrays(dense.reshape(-1), size)
    return result(settings, {name: column, f"{name}_length": pa.array(lengths)}, is_valid)


class _Flac:
    can_seek = True

    def __init__(self, data: bytes) -> None:
        self._file = Flac(data)
        self.rate, self.stated_seconds = self._file.rate, self._file.samples / self._file.rate
        if self.rate > MAX_SAMPLE_RATE or self.stated_seconds > MAX_SOUND_SECONDS:
            raise NotPlain

    def between(self, start: float, until: float) -> tuple[np.ndarray, int]:
        """Does what `_Sound.between` does, from the same block, or resampling would round
        otherwise."""
        first = int(max(0, min(start, self.stated_seconds - 1)) * self.rate)
        values, skipped = self._file.read(first, until * self.rate)
        return _mono(values, self._file.channels, is_planar=False), skipped


class _Sound:
    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream, self.rate = container, stream, stream.rate
        if not 0 < (self.rate or 0) <= MAX_SAMPLE_RATE:
            raise ValueError(f"the sound's rate is not from 1 to {MAX_SAMPLE_RATE:,}")
        self.stated_seconds = float((stream.duration or 0) * stream.time_base)
        kind, codec = container.format.name.partition(",")[0], stream.codec_context.name
        self._is_exact = kind in _EXACT_FORMATS
        videos = [
            v
            for v in container.streams.video
            if av.stream.Disposition.attached_pic not in v.disposition
        ]
        # Beside a video, times count from its first frame, as they do for `decode_video`.
        self._video_start = (
            float((videos[0].start_time or 0) * videos[0].time_base) if videos else None
        )
        is_lossless = codec == "flac" or codec.startswith("pcm_")
        self.can_seek = kind in ("wav", "flac") and is_lossless and self.stated_seconds > 0

    def between(self, start: float, until: float) -> tuple[np.ndarray, int]:
        """Returns the mean of the channels over at least these seconds, and the samples before
        it."""
        until_stated, rate = min(self.stated_seconds, until), self.rate
        if until_stated - (start if self.can_seek else 0) > MAX_SOUND_SECONDS:
            raise ValueError(_TOO_LONG)
        if seeks := self.can_seek and start > 0:
            at = min(start, max(0, self.stated_seconds - 1)) / self._stream.time_base
            self._container.seek(int(at), stream=self._stream)
        parts: list[np.ndarray] = []
        count, skipped, form = 0, 0, None
        for frame in self._frames():
            own = frame.rate, frame.layout.nb_channels, frame.format.is_planar
            if (form := form or own) != own or frame.rate != rate:
                raise ValueError("the sound's rate or channels change in its course")
            if seeks and not parts and (skipped := round(frame.time * rate)) > start * rate + 1:
                raise ValueError("the sound is damaged: a part of it is missing")
            if not parts and self._video_start is not None and frame.time is not None:
                skipped = round((frame.time - self._video_start) * rate)
                if skipped > MAX_SOUND_SECONDS * rate:
                    raise ValueError(_TOO_LONG)
            parts.append(_samples(frame))
            if (count := count + frame.samples) > MAX_SOUND_SECONDS * rate:
                raise ValueError(_TOO_LONG)
            if skipped + count >= until * rate:
                break
        is_short = (skipped + count) / rate < until_stated - _MISSING_SECONDS
        if form is None or (self._is_exact and is_short):
            raise ValueError("the sound is empty, or has been cut short")
        samples = _mono(np.concatenate(parts, axis=1), *form[1:])
        if seeks:
            return samples, skipped
        return np.pad(samples, (max(0, skipped), 0))[max(0, -skipped) :], 0

    def _frames(self) -> Iterator[Any]:
        """Players pass over what is not sound in an MP3, such as the tag of a file that was joined
        on. Its packets stand by themselves, as those of other codecs do not."""
        good = bad = 0
        for packet in self._container.demux(self._stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                bad += 1
                if self._container.format.name != "mp3" or bad > _FREE_BAD_PACKETS + good // 10:
                    raise
                continue
            good += 1
            yield from frames


def _samples(frame: Any) -> np.ndarray:
    """Returns a frame's samples.

    PyAV 17, the last for Python 3.10, crashes on the planes of eight channels or more.
    """
    if frame.format.is_planar and (channels := frame.layout.nb_channels) >= 8:
        (packed,) = av.AudioResampler(frame.format.packed).resample(frame)
        return packed.to_ndarray().reshape(-1, channels).T
    return frame.to_ndarray()


def _mono(joined: np.ndarray, channels: int, is_planar: bool) -> np.ndarray:
    first, *others = joined if is_planar else joined.reshape(-1, channels).T
    samples = sum(others, first.astype(np.float32)).astype(np.float32, copy=False)
    full = 1 if joined.dtype.kind == "f" else 1 << (8 * joined.itemsize - 1)
    samples *= np.float32(1 / (full * channels))
    return samples - np.float32(1) if joined.dtype.kind == "u" else samples
