"""The columns `height` and `width`, for images that come in a table or a tar."""

import pyarrow as pa

from lancefeed_core.columns.schemas import is_file
from lancefeed_core.image_files import upright_size
from lancefeed_server.storage import file_names

SIDES = ("height", "width")


def image_column(schema: pa.Schema) -> str | None:
    """Finds the column of encoded images by its name, unless the rows have their sizes already."""
    if {*SIDES} & {*schema.names}:
        return None
    named = (
        f for f in schema if f.name == "image" or file_names.format_of(f".{f.name}") == "images"
    )
    found = [field.name for field in named if is_file(field.type)]
    return found[0] if len(found) == 1 else None


def with_sizes(batch: pa.RecordBatch, column: str, sides: tuple[str, ...]) -> pa.RecordBatch:
    """Adds the images' heights and widths.

    An image that cannot be read has 0 for both, and is for the decoder to report.
    """
    images = batch[column]
    images = images.field("bytes") if pa.types.is_struct(images.type) else images
    sizes = [(data and upright_size(data)) or (0, 0) for data in images.to_pylist()]
    for side in sides:
        batch = batch.append_column(
            side, pa.array([s[SIDES.index(side)] for s in sizes], pa.int32())
        )
    return batch
