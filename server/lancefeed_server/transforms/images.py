"""Decodes, crops and resizes images. A pixel follows from the bytes, settings and seed."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import simplejpeg
from PIL import ExifTags, Image, ImageOps

from lancefeed_core.images import ImageSettings
from lancefeed_core.messages import quoted
from lancefeed_core.order.permutation import uniform_draws
from lancefeed_server.transforms.errors import RowError

VERSION = "1"
MAX_PIXELS = 50_000_000
_FORMATS = ["JPEG", "PNG", "WEBP"]
_CROP_TRIES = 10
_DRAWS = 2 * _CROP_TRIES + 3
_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _SCAN, _APP1 = 0xC0, 0xDA, 0xE1  # JPEG's markers. EXIF is in the last
_HEIGHT_AT, _MCU_ROWS, _TRAILER_BYTES = 5, 16, 64
_BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())

Box = tuple[float, float, float, float]  # left, top, right, bottom


def inputs(arguments: dict[str, Any]) -> list[str]:
    return [ImageSettings(**arguments).column]


def decode_image(batch: pa.RecordBatch, seeds: np.ndarray, **arguments: Any) -> pa.RecordBatch:
    settings = ImageSettings(**arguments)
    name = settings.column
    encoded, paths = _encoded(name, batch[name])
    pixels = np.empty((len(batch), *settings.size, 3), np.uint8)
    is_valid = np.ones(len(batch), bool)
    for row, draws in enumerate(uniform_draws(seeds, _DRAWS).tolist()):
        try:
            if not (data := encoded[row].as_py()):
                raise ValueError(_why_empty(encoded[row], paths and paths[row].as_py()))
            _decode(data, settings, draws, pixels[row])
        except Exception as error:  # decoders raise all kinds for damaged bytes
            if settings.on_error == "raise":
                remedy = 'To go on without it, pass on_error="mask"'
                raise RowError(row, f"column {quoted(name)}: {error}. {remedy}") from None
            pixels[row], is_valid[row] = 0, False
    kind = pa.fixed_shape_tensor(pa.uint8(), [*settings.size, 3])
    values = pa.FixedSizeListArray.from_arrays(pixels.reshape(-1), type=kind.storage_type)
    batch = batch.set_column(batch.schema.names.index(name), name, kind.wrap_array(values))
    if settings.on_error == "raise":
        return batch
    return batch.append_column(f"{name}_valid", pa.array(is_valid))


def _encoded(name: str, column: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """The bytes, and a Hugging Face struct's paths."""
    column, paths = getattr(column, "storage", column), None
    if pa.types.is_struct(column.type):
        fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        column, paths = fields.get("bytes", column), fields.get("path")
    if column.type not in _BYTES_TYPES and not (paths and pa.types.is_null(column.type)):
        raise ValueError(f"column {quoted(name)} has type {column.type}, not encoded images")
    return column, paths


def _why_empty(value: pa.Scalar, path: Any) -> str:
    if path:
        return (
            f"the image is stored as a path, {quoted(str(path))}, and workers open no paths: "
            "write the dataset with the images' bytes in it"
        )
    return "the image is empty" if value.is_valid else "the image is null"


def _decode(data: bytes, settings: ImageSettings, draws: list[float], out: np.ndarray) -> None:
    if not _decode_plain_jpeg(data, settings, draws, out):
        _decode_any(data, settings, draws, out)
    if settings.flip and draws[-1] < 0.5:
        cv2.flip(out, 1, out)


def _decode_plain_jpeg(
    data: bytes, settings: ImageSettings, draws: list[float], out: np.ndarray
) -> bool:
    """The fast way, for the common case. False leaves the image to Pillow."""
    markers = {} if settings.antialias else _markers(data)
    if not markers or (
        _APP1 in markers and _open(data).getexif().get(ExifTags.Base.Orientation, 1) != 1
    ):
        return False
    with suppress(ValueError, KeyError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("CMYK", "YCCK") or height * width > MAX_PIXELS:
            return False
        box = _box(width, height, settings, draws)
        factor = _shrinking(box, settings.size)
        # Told that the image ends below the crop, the decoder stops there. It then warns of the
        # rest, so it must be lenient, and a file that was cut short must be told apart here.
        needed = math.ceil(box[3] / _MCU_ROWS) * _MCU_ROWS
        may_stop = (
            needed < height and _BASELINE in markers and data.rfind(_END, -_TRAILER_BYTES) > 0
        )
        if may_stop:
            at, height = markers[_BASELINE] + _HEIGHT_AT, needed
            data = b"".join([data[:at], height.to_bytes(2, "big"), memoryview(data)[at + 2 :]])
        least = {"min_height": math.ceil(height / factor), "min_width": math.ceil(width / factor)}
        image = simplejpeg.decode_jpeg(data, "RGB", True, True, **least, strict=not may_stop)
        scales = [image.shape[1] / width, image.shape[0] / height] * 2
        left, top, right, bottom = (round(e * scale) for e, scale in zip(box, scales, strict=True))
        left, top = min(left, image.shape[1] - 1), min(top, image.shape[0] - 1)
        crop = image[top : max(bottom, top + 1), left : max(right, left + 1)]
        cv2.resize(crop, settings.size[::-1], out, interpolation=cv2.INTER_LINEAR)
        return True
    return False


def _markers(data: bytes) -> dict[int, int]:
    """Where each kind of segment before a JPEG's pixels starts; empty for anything else."""
    found: dict[int, int] = {}
    at = len(_START)
    while data.startswith(_START) and at + 4 <= len(data) and data[at] == 0xFF:
        if data[at + 1] == _SCAN:
            return found
        found[data[at + 1]] = at
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return {}


def _open(data: bytes) -> Image.Image:
    """Reads the header alone."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError("the bytes are not a JPEG, PNG or WebP image") from None
    except Image.DecompressionBombError:
        raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels")
    return image


def _decode_any(data: bytes, settings: ImageSettings, draws: list[float], out: np.ndarray) -> None:
    image = _open(data)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    box = _box(image.width, image.height, settings, draws)
    out[:] = image.convert("RGB").resize(settings.size[::-1], Image.Resampling.BILINEAR, box)


def _shrinking(box: Box, size: Sequence[int]) -> int:
    """JPEG's decoder can shrink by 2, 4 or 8, which is fast and does not alias."""
    spare = min((box[3] - box[1]) / size[0], (box[2] - box[0]) / size[1])
    return next((factor for factor in (8, 4, 2) if spare >= factor), 1)


def _box(width: int, height: int, settings: ImageSettings, draws: list[float]) -> Box:
    if settings.crop is None:
        return 0, 0, width, height
    if settings.crop == "center":
        return _centred(
            width, height, settings.size[1] / settings.size[0], settings.center_fraction
        )
    (small, large), (narrow, wide) = settings.scale, settings.ratio
    for attempt in range(_CROP_TRIES):
        area = width * height * (small + (large - small) * draws[2 * attempt])
        ratio = narrow * (wide / narrow) ** draws[2 * attempt + 1]
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(draws[-3] * (width - across + 1)), int(draws[-2] * (height - down + 1))
            return left, top, left + across, top + down
    return _centred(width, height, min(wide, max(narrow, width / height)), 1)


def _centred(width: int, height: int, ratio: float, fraction: float) -> Box:
    across, down = min(width, height * ratio) * fraction, min(height, width / ratio) * fraction
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2
