"""From an image file to pixels. Each follows from the bytes, the settings and the crop."""

import math
from contextlib import suppress
from functools import partial

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from lancefeed_core.image_files import MAX_PIXELS, PNG, as_rgb, header_of, turn_of, upright
from lancefeed_core.media import ImageSettings
from lancefeed_server.decoders.crops import Box, Crop

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _SCAN, _APP1 = 0xC0, 0xDA, 0xE1  # JPEG's markers. EXIF is in the last
_HEIGHT_AT, _MCU_ROWS, _TRAILER_BYTES = 5, 16, 64

Size = tuple[int, int]  # width, height
Markers = dict[int, int]  # where each kind of segment before a JPEG's pixels starts


def cropped(data: bytes, settings: ImageSettings, crop: Crop, out: np.ndarray) -> Box:
    """Fills `out` with RGB or labels, and gives the part of the upright image that it shows."""
    if size := _plain_jpeg_size(data, markers := _markers(data), settings):
        with suppress(ValueError):
            return _crop_jpeg(data, markers, size, crop.box(*size), out)
    image = _upright(data, settings)
    box = crop.box(*image.size)
    out[:] = image.resize(out.shape[1::-1], _resampling(settings), box)
    return box


def shrunk(data: bytes, settings: ImageSettings) -> tuple[np.ndarray, Size]:
    """Returns the pixels with a short side of at most `shrink`, and the upright image's own
    size."""

    smaller = partial(shrunk_size, settings)
    if size := _plain_jpeg_size(data, markers := _markers(data), settings):
        with suppress(ValueError):
            out = np.empty((*smaller(size)[::-1], 3), np.uint8)
            _crop_jpeg(data, markers, size, (0, 0, *size), out)
            return out, size
    image = _upright(data, settings)
    return np.asarray(image.resize(smaller(image.size), _resampling(settings))), image.size


def shrunk_size(settings: ImageSettings, size: Size) -> Size:
    scale = min(1, settings.shrink / min(size)) if settings.shrink else 1
    return round(size[0] * scale), round(size[1] * scale)


def crop_pixels(pixels: np.ndarray, settings: ImageSettings, crop: Crop, out: np.ndarray) -> Box:
    """Does what `cropped` does, for the pixels that `shrunk` has given."""
    box = crop.box(pixels.shape[1], pixels.shape[0])
    if settings.antialias or settings.mode == "labels":
        out[:] = Image.fromarray(pixels).resize(out.shape[1::-1], _resampling(settings), box)
        return box
    return _resize(pixels, box, out, 1, 1)


def _resampling(settings: ImageSettings) -> Image.Resampling:
    return Image.Resampling.NEAREST if settings.mode == "labels" else Image.Resampling.BILINEAR


def _plain_jpeg_size(data: bytes, markers: Markers, settings: ImageSettings) -> Size | None:
    """Returns the size of a plain JPEG, or None for an image that is left to Pillow."""
    if not markers or settings.antialias or settings.mode == "labels":
        return None
    if _APP1 in markers and turn_of(header_of(data)) is not None:
        return None
    with suppress(ValueError, KeyError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours not in ("CMYK", "YCCK") and height * width <= MAX_PIXELS:
            return width, height
    return None


def _crop_jpeg(data: bytes, markers: Markers, size: Size, box: Box, out: np.ndarray) -> Box:
    width, height = size
    # JPEG's decoder can shrink by 2, 4 or 8, which is fast and does not alias.
    spare = min((box[3] - box[1]) / out.shape[0], (box[2] - box[0]) / out.shape[1])
    factor = next((factor for factor in (8, 4, 2) if spare >= factor), 1)
    # Told that the image ends below the crop, the decoder stops there. It then warns of the
    # rest, so it must be lenient, and a file that was cut short must be told apart here.
    needed = math.ceil(box[3] / _MCU_ROWS) * _MCU_ROWS
    may_stop = needed < height and _BASELINE in markers and data.rfind(_END, -_TRAILER_BYTES) > 0
    if may_stop:
        at, height = markers[_BASELINE] + _HEIGHT_AT, needed
        data = b"".join([data[:at], height.to_bytes(2, "big"), memoryview(data)[at + 2 :]])
    least = {"min_height": math.ceil(height / factor), "min_width": math.ceil(width / factor)}
    image = simplejpeg.decode_jpeg(data, "RGB", True, True, **least, strict=not may_stop)
    return _resize(image, box, out, image.shape[1] / width, image.shape[0] / height)


def _resize(image: np.ndarray, box: Box, out: np.ndarray, across: float, down: float) -> Box:
    """Resizes the box of an image into `out`.

    The image has that many pixels for each of the box's. It gives the box after rounding.
    """
    left, top = (
        min(round(box[0] * across), image.shape[1] - 1),
        min(round(box[1] * down), image.shape[0] - 1),
    )
    right, bottom = max(round(box[2] * across), left + 1), max(round(box[3] * down), top + 1)
    cv2.resize(image[top:bottom, left:right], out.shape[1::-1], out, interpolation=cv2.INTER_LINEAR)
    return left / across, top / down, right / across, bottom / down


def _markers(data: bytes) -> Markers:
    """Finds a JPEG's markers, and none in anything else."""
    found: Markers = {}
    at = len(_START)
    while data.startswith(_START) and at + 4 <= len(data) and data[at] == 0xFF:
        if data[at + 1] == _SCAN:
            return found
        found[data[at + 1]] = at
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return {}


def _upright(data: bytes, settings: ImageSettings) -> Image.Image:
    image = upright(data)
    if settings.mode == "labels":
        if len(image.getbands()) > 1 or image.mode == "F":
            raise ValueError(f"labels are one channel of integers, and this image is {image.mode}")
        return Image.fromarray(np.asarray(image).astype(np.int32))
    if image.mode in ("I", "F") and not data.startswith(PNG):
        raise ValueError("the image has 32 bits a pixel, with no range to scale them by")
    return as_rgb(image)
