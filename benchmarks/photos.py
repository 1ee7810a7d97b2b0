"""Six photographs that come with scikit-learn and scikit-image, at ImageNet's usual size."""

import io
from pathlib import Path

import lance
import pyarrow as pa
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_images

_LONG_SIDE, _ROWS = 500, 8192


def jpegs() -> list[bytes]:
    others = data.astronaut(), data.chelsea(), data.coffee(), data.rocket()
    photos = []
    for array in (*load_sample_images().images, *others):
        image, file = Image.fromarray(array), io.BytesIO()
        image.thumbnail((_LONG_SIDE, _LONG_SIDE))
        image.save(file, "JPEG", quality=90)
        photos.append(file.getvalue())
    return photos


def write(folder: Path) -> list[bytes]:
    """Decoders ignore what follows an image. It keeps Lance from storing each photograph once."""
    photos = jpegs()
    rows = [photos[row % len(photos)] + row.to_bytes(4, "little") for row in range(_ROWS)]
    width, height = zip(*(Image.open(io.BytesIO(row)).size for row in rows), strict=True)
    table = pa.table({"id": range(_ROWS), "image": rows, "height": height, "width": width})
    lance.write_dataset(
        table, folder / "photos.lance", mode="overwrite", enable_stable_row_ids=True
    )
    return rows
