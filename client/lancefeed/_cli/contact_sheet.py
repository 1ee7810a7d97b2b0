"""What `lancefeed head --images` saves."""

import math
from pathlib import Path

from lancefeed._feed import Feed
from lancefeed_core.columns.schemas import holds_files

_THUMBNAIL = 128


def save_contact_sheet(feed: Feed, column: str | None, path: Path) -> tuple[int, int]:
    """Saves the first images as one picture.

    The worker decodes them. Gives how many there were, and how many could not be decoded.
    """
    try:
        from PIL import Image
    except ImportError:
        raise ImportError('a contact sheet needs `pip install "lancefeed[images]"`') from None
    column = column or _only_image_column(feed)
    decoded = feed.select({"image": column}).decode_image("image", _THUMBNAIL, on_error="mask")
    found = [
        (image, row["image_valid"])
        for row in decoded.epoch(0)
        for image in row["image"].reshape(-1, _THUMBNAIL, _THUMBNAIL, 3)  # A row may have a list.
    ]
    if not found:
        raise ValueError("no rows match, or they have no image, so there is nothing to show")
    across = math.ceil(math.sqrt(len(found)))
    sheet = Image.new(
        "RGB", (across * _THUMBNAIL, math.ceil(len(found) / across) * _THUMBNAIL), "white"
    )
    for index, (image, _) in enumerate(found):
        sheet.paste(
            Image.fromarray(image),
            (index % across * _THUMBNAIL, index // across * _THUMBNAIL),
        )
    sheet.save(path)
    return len(found), sum(not is_valid for _, is_valid in found)


def _only_image_column(feed: Feed) -> str:
    found = [field.name for field in feed._chain.storage_schema if holds_files(field.type)]
    if len(found) != 1:
        raise ValueError(f"name the images' column with --column; those of bytes are {found}")
    return found[0]
