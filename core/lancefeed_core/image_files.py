"""Opens image files, upright. It needs Pillow."""

import io
import re
import struct
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

MAX_PIXELS = 50_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
PNG, _PNG_PIXEL_CHUNKS = b"\x89PNG\r\n\x1a\n", (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_TURNS = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
_TURN_BY_ORIENTATION = {at: Image.Transpose[name] for at, name in enumerate(_TURNS.split(), 2)}
_SIDEWAYS = [_TURN_BY_ORIENTATION[each] for each in range(5, 9)]


def header_of(data: bytes) -> Image.Image:
    """Reads the header alone."""
    Image.init()
    try:
        image = Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN])
    except Image.UnidentifiedImageError:
        raise ValueError(
            "the bytes are not a JPEG, PNG, WebP, BMP, GIF, TIFF or AVIF image"
        ) from None
    except Image.DecompressionBombError:
        raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels")
    return image


def turn_of(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # metadata that is damaged, in whatever way, says nothing
        return _TURN_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def upright(data: bytes) -> Image.Image:
    """Decodes it, and turns it as its EXIF says."""
    try:
        (image := header_of(data)).load()
    except (ValueError, SyntaxError):
        if not data.startswith(PNG):
            raise
        (image := header_of(without_metadata(data))).load()
    return image if (turn := turn_of(image)) is None else image.transpose(turn)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")


def upright_size(data: bytes) -> tuple[int, int] | None:
    """Returns its height and width as it is decoded; None if that cannot be."""
    # Pillow would decode a whole PNG to look for its orientation.
    is_plain = data.startswith(PNG) and not re.search(rb"eXIf|type exif|Orientation", data)
    for header in (data, without_metadata(data)) if data.startswith(PNG) else (data,):
        with suppress(Exception):  # readers raise all kinds for what is not theirs
            if (image := header_of(header)).format == "TIFF":
                image.load()  # which turns it
            return image.size if not is_plain and turn_of(image) in _SIDEWAYS else image.size[::-1]
    return None


def without_metadata(png: bytes) -> bytes:
    """Strips a PNG down to its pixels.

    Pillow refuses a whole file for a colour profile or a text that is large or damaged.
    """
    kept, at = [PNG], len(PNG)
    while at + 8 <= len(png):
        size, kind = struct.unpack_from(">I4s", png, at)
        if kind in _PNG_PIXEL_CHUNKS:
            kept.append(png[at : at + size + 12])
        at += size + 12
    return b"".join(kept)
