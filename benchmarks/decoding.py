"""Decoding and augmenting photographs: from JPEG, and from shrunk pixels that a cache holds."""

import shutil
import tempfile
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

import tensorflow as tf

import lancefeed
from benchmarks import earlier, photos, servers
from benchmarks.timing import Drain, Rate, best_of_pytorch, interleaved

_BATCH, _SIZE, _SHRINK = 64, 224, 256
_SHRUNK, _PLAIN = "lancefeed, `shrink=256` and `--cache-dir`", "lancefeed, `--cache-dir` alone"
AUTOTUNE = tf.data.AUTOTUNE


def _write(folder: Path) -> None:
    rows = photos.write(folder)
    with tf.io.TFRecordWriter(str(folder / "photos.tfrecord")) as writer:
        for row in rows:
            writer.write(row)
    (folder / "jpegs").mkdir(exist_ok=True)
    for number, row in enumerate(rows):
        (folder / f"jpegs/{number}.jpg").write_bytes(row)


def _box(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )[:2]


def _resized(crop: tf.Tensor) -> dict:
    return {"id": 0, "image": tf.cast(tf.image.resize(crop, [_SIZE, _SIZE]), tf.uint8)}


def _augmented(jpeg: tf.Tensor) -> dict:
    begin, size = _box(tf.io.extract_jpeg_shape(jpeg))
    box, fast = tf.concat([begin[:2], size[:2]], 0), {"dct_method": "INTEGER_FAST"}
    return _resized(tf.io.decode_and_crop_jpeg(jpeg, box, 3, fancy_upscaling=False, **fast))


def _shrunk(jpeg: tf.Tensor) -> tf.Tensor:
    image = tf.io.decode_jpeg(jpeg, 3, fancy_upscaling=False, dct_method="INTEGER_FAST")
    size = tf.cast(tf.shape(image)[:2], tf.float32)
    size = tf.cast(size * _SHRINK / tf.reduce_min(size), tf.int32)
    return tf.cast(tf.image.resize(image, size), tf.uint8)


def _cropped(image: tf.Tensor) -> dict:
    return _resized(tf.ensure_shape(tf.slice(image, *_box(tf.shape(image))), [None, None, 3]))


def measure(folder: Path, repeats: int) -> dict:
    _write(folder)
    shutil.rmtree(cache := folder / "shrunk", ignore_errors=True)
    cache.mkdir()
    records = tf.data.TFRecordDataset(str(folder / "photos.tfrecord"))
    # A cache in memory would be filled anew by each turn's job, so the peer's is on the tmpfs too.
    kept = records.map(_shrunk, AUTOTUNE).cache(str(cache / "peer"))
    kept.reduce(0, lambda count, _: count + 1)

    def batches(rows: tf.data.Dataset, function) -> tf.data.Dataset:
        return rows.repeat().shuffle(1000).map(function, AUTOTUNE).batch(_BATCH).prefetch(AUTOTUNE)

    def ours(worker: servers.Server, **options: int) -> lancefeed.LanceDataset:
        rows = lancefeed.from_lance(f"grpc://{worker.address}/photos", columns=["id", "image"])
        return (
            rows.shuffle()
            .decode_image("image", _SIZE, crop="random", **options)
            .batch(_BATCH)
            .epoch(0)
        )

    with (
        servers.worker(folder) as worker,
        servers.worker(folder, "--cache-dir", cache) as caching,
        servers.worker(folder, data_port=False) as plain,
        servers.helper("data_service") as service,
        earlier.release(folder) as before,
        servers.peer(".venv-peers", "pytorch_peers") as peer,
    ):
        distribute = tf.data.experimental.service.distribute(
            "parallel_epochs", f"grpc://{service.address}", compression=None
        )

        def served(dataset: tf.data.Dataset) -> Drain:
            return Drain(dataset.apply(distribute).prefetch(AUTOTUNE), service)

        def first_epoch(**options: int) -> Rate:
            """The worker's processes are up, but its cache is empty."""
            with (
                tempfile.TemporaryDirectory(dir=folder) as empty,
                servers.worker(folder, "--cache-dir", empty) as new_worker,
            ):
                list(ours(new_worker).take(4))
                dataset = ours(new_worker, **options)
                started = time.perf_counter()
                dataset.reduce(0, lambda count, _: count + 1)
                return Rate(dataset.num_rows / (time.perf_counter() - started))

        runs = {_PLAIN: first_epoch, _SHRUNK: partial(first_epoch, shrink=_SHRINK)}
        first = {name: asdict(rate) for name, rate in reversed(interleaved(runs, repeats).items())}
        ours(caching, shrink=_SHRINK).reduce(0, lambda count, _: count + 1)
        files = folder / "jpegs"
        runs = {
            "lancefeed": Drain(ours(worker).repeat(), worker),
            "grpc": Drain(ours(plain).repeat(), plain),
            f"lancefeed {earlier.RELEASE}": before(
                "photos", _BATCH, {"size": _SIZE, "crop": "random"}
            ),
            "tf.data service": served(batches(records, _augmented)),
            "tf.data, local": Drain(batches(records, _augmented)),
            "DataLoader, torchvision": best_of_pytorch(peer, "torchvision_images", files, [2, 3]),
            # Its speed varies in the course of an epoch, so it is timed for most of one.
            "LitData": best_of_pytorch(peer, "litdata_images", files, [2, 3], seconds=6),
            "SPDL": best_of_pytorch(peer, "spdl_images", files, ["ffmpeg", "libjpeg-turbo"]),
            "shrunk": Drain(ours(caching, shrink=_SHRINK).repeat(), caching),
            "cached": served(batches(kept, _cropped)),
        }
        rates = {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}
    shutil.rmtree(cache)
    later = {
        _SHRUNK: rates.pop("shrunk"),
        "tf.data service, from JPEG": rates["tf.data service"],
        "tf.data service, `cache()` of shrunk pixels": rates.pop("cached"),
    }
    by_grpc = {"lancefeed": rates.pop("grpc"), "tf.data service": rates["tf.data service"]}
    return {"JPEG": rates, "by gRPC alone": by_grpc, "first epoch": first, "second epoch": later}
