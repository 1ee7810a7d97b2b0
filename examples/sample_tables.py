"""Writes the tiny tables that the examples in `help()` and the reference read, into `sample/`.

It needs the `video` extra.
"""

import io
import wave

import av
import lance
import pyarrow as pa
from PIL import Image


def photo(angle: int) -> bytes:
    Image.linear_gradient("L").rotate(angle).convert("RGB").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def silence(seconds: int) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 8000 * seconds))
    return file.getvalue()


def video(frames: int) -> bytes:
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=8, width=32, height=32)
        for number in range(frames):
            image = Image.new("RGB", (32, 32), (10 * number, 0, 0))
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return file.getvalue()


TABLES = {
    "reviews": {
        "id": [0, 1, 2, 3, 4, 5],
        "lang": ["en", "de", "en", "en", "de", "en"],
        "stars": [5, 3, 4, 1, 2, 5],
        "age": [31, None, 45, 28, None, 52],
        "tokens": [[1, 2, 3], [4], [5, 6], [7, 8, 9, 10], [11, 12], [13]],
    },
    "clicks": {"user_id": [7, 7, 7, 8], "item_id": [1, 2, 3, 2], "time": [10, 20, 30, 15]},
    "items": {"item_id": [1, 2, 3], "genre": ["crime", "travel", "crime"], "price": [9, 12, 7]},
    "photos": {"image": [photo(0), photo(90)], "label": [0, 1]},
    "sounds": {"audio": [silence(1), silence(2)]},
    "videos": {"video": [video(8), video(16)]},
}

if __name__ == "__main__":
    for name, columns in TABLES.items():
        lance.write_dataset(pa.table(columns), f"sample/{name}", enable_stable_row_ids=True)
