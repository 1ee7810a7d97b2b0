"""A part of a FLAC file, handed to FFmpeg's decoder as one packet.

FFmpeg's own way to a time in the file costs half as much again as the decoding does.
"""

import math
import re

import av
import numpy as np

_MAGIC, _FIXED_BLOCKS = b"fLaC", b"\xff\xf8"
# The magic, and the header of the stream's info with other metadata after it or none.
_OPENINGS = b"fLaC\x00\x00\x00\x22", b"fLaC\x80\x00\x00\x22"
_STREAM_INFO = slice(8, 42)
_FIRST_REACH_BYTES = 8 << 10
_CHECKED = {"err_detect": "crccheck+explode"}


class NotPlain(Exception):
    """The file is not FLAC, or is unusual or damaged."""


def is_joined(data: bytes) -> bool:
    """Tells whether another FLAC file follows the first. Its blocks would have the same numbers."""
    return data.startswith((_MAGIC, b"ID3")) and sum(map(data.count, _OPENINGS)) > 1


class Flac:
    def __init__(self, data: bytes) -> None:
        if not data.startswith(_MAGIC):
            raise NotPlain
        self._data, self._frames_at, is_last = data, len(_MAGIC), False
        while not is_last and (header := data[self._frames_at : self._frames_at + 4]):
            is_last = bool(header[0] >> 7)
            self._frames_at += len(header) + int.from_bytes(header[1:], "big")
        info = data[_STREAM_INFO]
        self._block_samples = int.from_bytes(info[2:4], "big")
        packed = int.from_bytes(info[10:18], "big")
        self.rate, self.channels, self.samples = (
            packed >> 44,
            (packed >> 41) % 8 + 1,
            packed % 2**36,
        )
        is_fixed = data.startswith(_FIXED_BLOCKS, self._frames_at)
        if not (is_fixed and self.rate and self.samples and self._block_samples):
            raise NotPlain

    def read(self, first: int, stop: float) -> tuple[np.ndarray, int]:
        """Returns the interleaved values of the blocks that hold these samples, and where those
        start."""
        size = self._block_samples
        first_block, stop_block = first // size, math.ceil(min(stop, self.samples) / size)
        start = self._block_at(first_block, self._frames_at)
        if (stop := (stop_block + 1) * size) < self.samples:
            end, stop = self._block_at(stop_block, start), stop - size
        else:  # the last block is short, so its header is unlike the others'
            end, stop = len(self._data), self.samples
        codec = av.CodecContext.create("flac", "r")
        codec.extradata, codec.options, codec.thread_count = self._data[_STREAM_INFO], _CHECKED, 1
        try:
            frames = codec.decode(av.Packet(self._data[start:end]))
        except av.FFmpegError:
            raise NotPlain from None
        if not frames or sum(frame.samples for frame in frames) != stop - first_block * size:
            raise NotPlain
        if any((f.rate, f.layout.nb_channels) != (self.rate, self.channels) for f in frames):
            raise NotPlain
        kind = np.dtype(f"i{frames[0].format.bytes}")
        parts = [np.frombuffer(f.planes[0], kind, f.samples * self.channels) for f in frames]
        return np.concatenate(parts), first_block * size

    def _block_at(self, number: int, after: int) -> int:
        """Finds the first byte of a block.

        A header has the number as UTF-8. A false match fails the decoder's checks.
        """
        if number > 0x10FFFF:
            raise NotPlain
        opening = re.escape(self._data[self._frames_at : self._frames_at + 3])
        ending = re.escape(chr(number).encode(errors="surrogatepass"))
        header = re.compile(opening + b"." + ending, re.DOTALL)
        # Outwards from where it would be at an even bit rate.
        size, reach = len(self._data) - self._frames_at, _FIRST_REACH_BYTES
        guess = self._frames_at + size * number * self._block_samples // self.samples
        while not (found := header.search(self._data, max(after, guess - reach), guess + reach)):
            if reach > size:
                raise NotPlain
            reach *= 4
        return found.start()
