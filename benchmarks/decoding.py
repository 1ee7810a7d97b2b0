"""Decoding and augmenting photographs: on our worker, on tf.data service's, and on the trainer."""

from dataclasses import asdict
from pathlib import Path

import lance
import pyarrow as pa
import tensorflow as tf

import lancefeed
from benchmarks import servers
from benchmarks.photos import jpegs
from benchmarks.timing import Drain, interleaved

_ROWS, _BATCH, _SIZE = 8192, 64, 224
AUTOTUNE = tf.data.AUTOTUNE


def _write(folder: Path) -> None:
    photos = jpegs()
    # Decoders ignore what follows an image. It keeps Lance from storing each photograph just once.
    rows = [photos[row % len(photos)] + row.to_bytes(4, "little") for row in range(_ROWS)]
    lance.write_dataset(
        pa.table({"id": range(_ROWS), "image": rows}), folder / "photos.lance", mode="overwrite"
    )
    with tf.io.TFRecordWriter(str(folder / "photos.tfrecord")) as writer:
        for row in rows:
            writer.write(row)


def _augmented(jpeg: tf.Tensor) -> dict:
    begin, size, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(jpeg),
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    crop = tf.io.decode_and_crop_jpeg(
        jpeg,
        tf.concat([begin[:2], size[:2]], 0),
        3,
        fancy_upscaling=False,
        dct_method="INTEGER_FAST",
    )
    return {"id": 0, "image": tf.cast(tf.image.resize(crop, [_SIZE, _SIZE]), tf.uint8)}


def measure(folder: Path, repeats: int) -> dict:
    _write(folder)
    records = tf.data.TFRecordDataset(str(folder / "photos.tfrecord")).repeat().shuffle(1000)
    local = records.map(_augmented, AUTOTUNE).batch(_BATCH).prefetch(AUTOTUNE)
    with servers.worker(folder) as worker, servers.helper("data_service") as service:
        photos = lancefeed.from_lance(f"grpc://{worker.address}/photos").shuffle()
        ours = photos.decode_image("image", _SIZE, crop="random").batch(_BATCH).repeat()
        distribute = tf.data.experimental.service.distribute(
            "parallel_epochs", f"grpc://{service.address}", compression=None
        )
        runs = {
            "lancefeed": Drain(ours, worker),
            "service": Drain(local.apply(distribute).prefetch(AUTOTUNE), service),
            "local map": Drain(local),
        }
        return {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}
