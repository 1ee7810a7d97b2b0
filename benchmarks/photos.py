"""Six photographs that come with scikit-learn and scikit-image, at ImageNet's usual size."""

import io

from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_images

_LONG_SIDE = 500


def jpegs() -> list[bytes]:
    others = data.astronaut(), data.chelsea(), data.coffee(), data.rocket()
    photos = []
    for array in (*load_sample_images().images, *others):
        image, file = Image.fromarray(array), io.BytesIO()
        image.thumbnail((_LONG_SIDE, _LONG_SIDE))
        image.save(file, "JPEG", quality=90)
        photos.append(file.getvalue())
    return photos
