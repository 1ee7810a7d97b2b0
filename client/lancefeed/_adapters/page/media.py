"""Images and sounds as HTML that holds their bytes."""

import base64
import colorsys
import io
import wave
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from lancefeed_core.image_files import as_rgb, upright

_LONG_SIDE, _SMALLEST_SHOWN = 320, 96
_SHOWN_BOXES, _SHOWN_SECONDS = 200, 20
_MAX_SOUND_FILE_BYTES = 1 << 20
_SOUND_FILES = {
    b"RIFF": "wav",
    b"fLaC": "flac",
    b"OggS": "ogg",
    b"ID3": "mpeg",
    b"\xff\xfb": "mpeg",
}
# Neighbouring labels get hues that are far apart.
_COLOURS = np.array([colorsys.hsv_to_rgb(at * 0.618 % 1, 0.85, 255) for at in range(256)], np.uint8)


def is_picture(pixels: np.ndarray) -> bool:
    """Tells whether it has rows, columns and channels, with the channels last or first."""
    return (
        pixels.ndim == 3
        and pixels.dtype.kind in "uf"
        and bool({pixels.shape[0], pixels.shape[2]} & {1, 3})
    )


def picture(
    pixels: np.ndarray, boxes: Sequence[Sequence[float]] = (), mask: np.ndarray | None = None
) -> str:
    """Renders an array as an image.

    Values other than bytes, such as normalised ones, are stretched over the whole range.
    """
    pixels = pixels if pixels.shape[2] in (1, 3) else pixels.transpose(1, 2, 0)
    if pixels.dtype != np.uint8 and pixels.size:
        values = np.nan_to_num(pixels.astype(np.float32))
        pixels = ((values - values.min()) / (np.ptp(values) or 1) * 255).astype(np.uint8)
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    if mask is not None and mask.shape == pixels.shape[:2]:
        pixels = np.where(mask[..., None] == 0, pixels, pixels // 2 + coloured(mask) // 2)
    return (
        _figure(Image.fromarray(np.ascontiguousarray(pixels)), boxes)
        if pixels.size
        else "no pixels"
    )


def coloured(mask: np.ndarray) -> np.ndarray:
    """Gives each label of a mask a colour. Label 0 is black."""
    return _COLOURS[mask % len(_COLOURS)] * (mask[..., None] != 0)


def encoded(data: bytes) -> str | None:
    """Shows a file, if it is an image or a short sound."""
    with suppress(Exception):  # Readers raise all kinds for what is not theirs.
        return _figure(as_rgb(upright(data)), ())
    kind = next((kind for start, kind in _SOUND_FILES.items() if data.startswith(start)), None)
    is_sound = kind and (kind != "wav" or data[8:12] == b"WAVE")
    return _player(data, str(kind)) if is_sound and len(data) <= _MAX_SOUND_FILE_BYTES else None


def sound(samples: np.ndarray, rate: int) -> str:
    shown = np.nan_to_num(samples[: _SHOWN_SECONDS * rate]).clip(-1, 1)
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, rate, 0, "NONE", ""))
        out.writeframes((shown * 32767).astype("<i2").tobytes())
    return f'{_player(file.getvalue(), "wav")}<span class="note">{len(samples) / rate:.2f} s</span>'


def _player(data: bytes, kind: str) -> str:
    return f'<audio controls src="{_address(data, f"audio/{kind}")}"></audio>'


def _figure(image: Image.Image, boxes: Sequence[Sequence[float]]) -> str:
    width, height = image.size
    image.thumbnail((_LONG_SIDE, _LONG_SIDE))
    is_tiny = max(image.size) < _SMALLEST_SHOWN  # Its pixels are then shown large, and unchanged.
    kind, scale = ("png", _SMALLEST_SHOWN // max(image.size) + 1) if is_tiny else ("jpeg", 1)
    image.save(file := io.BytesIO(), kind, quality=85)
    outlines = "".join(
        f'<rect x="{x0:g}" y="{y0:g}" width="{max(0, x1 - x0):g}" height="{max(0, y1 - y0):g}"/>'
        for x0, y0, x1, y1 in boxes[:_SHOWN_BOXES]
    )
    return (
        f'<figure><svg viewBox="0 0 {width} {height}" width="{image.width * scale}" '
        f'height="{image.height * scale}"><image width="{width}" height="{height}" '
        f'href="{_address(file.getvalue(), f"image/{kind}")}"/>{outlines}</svg>'
        f'<figcaption class="note">{height} &times; {width}</figcaption></figure>'
    )


def _address(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
