"""What `lancefeed head --images` saves."""

import math
from pathlib import Path

import pyarrow as pa

from lancefeed._feed import Feed

_THUMBNAIL = 128
_BINARY = (pa.binary(), pa.large_binary())


def save_contact_sheet(feed: Feed, column: str | None, path: Path) -> tuple[int, int]:
    """The worker decodes them. Gives how many there were, and how many could not be decoded."""
    try:
        from PIL import Image
    except ImportError:
        raise ImportError('a contact sheet needs `pip install "lancefeed[images]"`') from None
    column = column or _only_image_column(feed)
    decoded = feed.select({"image": column}).decode_image("image", _THUMBNAIL, on_error="mask")
    rows = list(decoded.epoch(0))
    if not rows:
        raise ValueError("no rows match, so there is nothing to show")
    across = math.ceil(math.sqrt(len(rows)))
    sheet = Image.new(
        "RGB", (across * _THUMBNAIL, math.ceil(len(rows) / across) * _THUMBNAIL), "white"
    )
    for index, row in enumerate(rows):
        sheet.paste(
            Image.fromarray(row["image"]),
            (index % across * _THUMBNAIL, index // across * _THUMBNAIL),
        )
    sheet.save(path)
    return len(rows), sum(not row["image_valid"] for row in rows)


def _only_image_column(feed: Feed) -> str:
    found = [
        field.name
        for field in feed._chain.storage_schema
        if field.type in _BINARY
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    if len(found) != 1:
        raise ValueError(f"name the images' column with --column; those of bytes are {found}")
    return found[0]
