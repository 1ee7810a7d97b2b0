"""What the shuffle does for mixing and for learning, and what it costs on an object store."""

import logging
import os
import statistics
import threading
import urllib.request
from dataclasses import replace
from pathlib import Path

import keras
import lance
import numpy as np
import pyarrow as pa
import tensorflow as tf
from moto.server import DomainDispatcherApplication, create_backend_app
from sklearn.datasets import load_digits
from werkzeug.serving import make_server

import lancefeed
from benchmarks import servers
from benchmarks.timing import Drain, interleaved
from benchmarks.workloads import WORKLOADS

_WINDOW_ROWS = 128  # of 1,437 training rows
_SEEDS = 5


def mixing(folder: Path, repeats: int) -> dict:
    workload = replace(WORKLOADS["embeddings"], name="sorted", rows=200_000)
    path = workload.lance_path(folder)
    if not path.exists():
        lance.write_dataset(pa.concat_tables(map(workload.part, range(4))), path)
    with servers.worker(folder) as worker:
        rows = lancefeed.from_lance(f"grpc://{worker.address}/sorted")
        orders = {"ordered": rows, "windowed": rows.shuffle(), "exact": rows.shuffle(exact=True)}
        drains = {name: Drain(order.batch(256).repeat()) for name, order in orders.items()}
        rates, results = interleaved(drains, repeats), {}
        for name, order in orders.items():
            labels = [len(set(b["label"])) for b in order.batch(256, True).as_numpy_iterator()]
            results[name] = [np.mean(labels[:10]), np.mean(labels), rates[name].rows_per_second]
    return results


def learning(folder: Path) -> dict:
    """Held-out accuracy after one epoch over digits that are sorted by label."""
    digits = load_digits()
    pixels, is_held_out = (
        (digits.data / 16).astype(np.float32),
        np.arange(len(digits.data)) % 5 == 0,
    )
    by_label = np.flatnonzero(~is_held_out)[np.argsort(digits.target[~is_held_out], kind="stable")]
    columns = (
        pa.FixedSizeListArray.from_arrays(pixels[by_label].ravel(), 64),
        digits.target[by_label],
    )
    lance.write_dataset(pa.table(columns, ["x", "y"]), folder / "digits.lance", mode="overwrite")
    rows = lancefeed.from_lance(folder / "digits.lance").as_supervised("x", "y")
    # This table would fit in one window, so the window is shrunk to show a large table's case.
    rows._chain.plan.window_rows = _WINDOW_ROWS
    orders = {
        "no shuffle": lambda seed: rows,
        "tf.data buffer": lambda seed: tf.data.Dataset.shuffle(rows, _WINDOW_ROWS, seed),
        "lancefeed window": lambda seed: rows.shuffle(seed=seed),
        "exact": lambda seed: rows.shuffle(seed=seed, exact=True),
    }

    def accuracy(dataset: tf.data.Dataset, seed: int) -> float:
        keras.utils.set_random_seed(seed)
        model = keras.Sequential(
            [keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")]
        )
        model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
        model.fit(dataset.batch(32), verbose=0, shuffle=False)
        return float(
            np.mean(np.argmax(model(pixels[is_held_out]), 1) == digits.target[is_held_out])
        )

    return {
        name: statistics.mean(accuracy(order(seed), seed) for seed in range(_SEEDS))
        for name, order in orders.items()
    }


def store_requests(folder: Path) -> dict:
    """Requests that a local S3 server sees in one epoch of a workload stored in 32 files."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app, seen = DomainDispatcherApplication(create_backend_app), []

    def counting(environ, start_response):
        seen.append(None)
        return app(environ, start_response)

    store = make_server("127.0.0.1", 0, counting, threaded=True)
    threading.Thread(target=store.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{store.port}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(f"{endpoint}/bench", method="PUT"))
    options = {
        "AWS_ENDPOINT": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_ALLOW_HTTP": "true",
    }
    results = {}
    for name in ("tabular", "embeddings"):
        workload = WORKLOADS[name]
        table = lance.dataset(workload.lance_path(folder)).to_table()
        # Small files, because this server reads a whole object for every range of it.
        rows_per_file = workload.rows // 32
        lance.write_dataset(
            table, f"s3://bench/{name}", max_rows_per_file=rows_per_file, storage_options=options
        )
        command = ["lancefeed", "serve", "s3://bench", "--port", 0]
        with servers.running(*command, env=os.environ | options) as worker:
            rows = lancefeed.from_lance(f"grpc://{worker.address}/{name}")
            for order, dataset in [("ordered", rows), ("shuffled", rows.shuffle())]:
                seen.clear()
                for _ in dataset.batch(workload.batch):
                    pass
                results[f"{name}, {order}"] = len(seen)
    store.shutdown()
    return results
