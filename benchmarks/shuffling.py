"""What each shuffle does for mixing, speed and learning, on one host and on one of 64."""

import statistics
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import lancefeed
from benchmarks import servers
from benchmarks.timing import interleaved, looping

_ROWS, _WIDTH, _LABELS, _BATCH, _HOSTS = 327_680, 768, 1000, 4096, 64
_STEPS, _SEEDS = 20, 3
ORDERS = {
    "no shuffle": lambda feed, seed: feed,
    "`shuffle()`": lambda feed, seed: feed.shuffle(seed=seed),
    "`spread=256`": lambda feed, seed: feed.shuffle(seed=seed, spread=256),
    "`exact=True`": lambda feed, seed: feed.shuffle(seed=seed, exact=True),
}


def _write(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """1 GB of noisy digits, sorted by digit, in 13 windows. It gives the held-out ones."""
    digits, rng = load_digits(), np.random.default_rng(0)
    pixels, is_held_out = digits.data / 16, np.arange(len(digits.data)) % 5 == 0
    if not (path := folder / "sorted.lance").exists():
        chosen = rng.choice(np.flatnonzero(~is_held_out), _ROWS)
        chosen = chosen[np.argsort(digits.target[chosen], kind="stable")]
        x = rng.random((_ROWS, _WIDTH), np.float32) * np.float32(0.3)
        x[:, :64] += pixels[chosen]
        columns = {
            "x": pa.FixedSizeListArray.from_arrays(x.ravel(), _WIDTH),
            "digit": digits.target[chosen],
            "label": np.arange(_ROWS) * _LABELS // _ROWS,
        }
        lance.write_dataset(pa.table(columns), path, enable_stable_row_ids=True)
    return pixels[is_held_out] + 0.15, digits.target[is_held_out]


def measure(folder: Path, repeats: int) -> dict:
    held_out, results = _write(folder), {name: {} for name in ORDERS}

    def accuracy(batches: lancefeed.Feed, seed: int) -> float:
        model = MLPClassifier([64], learning_rate_init=0.01, random_state=seed)
        for batch in batches:
            model.set_params(batch_size=len(batch["digit"]))
            model.partial_fit(batch["x"][:, :64], batch["digit"], classes=range(10))
        return model.score(*held_out)

    with servers.worker(folder, *servers.UNKEPT) as worker:
        rows = lancefeed.Feed(f"grpc://{worker.address}/sorted")
        for hosts in (1, _HOSTS):

            def part(order, seed=0, hosts=hosts):
                return order(rows, seed).batch(_BATCH).split(hosts, seed % hosts).epoch(0)

            runs = {
                name: looping(part(order).repeat, lambda batch: len(batch["label"]))
                for name, order in ORDERS.items()
            }
            for name, rate in interleaved(runs, repeats).items():
                labels = part(ORDERS[name]).select("label").take(_STEPS)
                results[name][hosts] = {
                    "labels": statistics.mean(len(set(batch["label"])) for batch in labels),
                    "rows/s": rate.rows_per_second,
                    "accuracy": statistics.mean(
                        accuracy(part(ORDERS[name], seed), seed) for seed in range(_SEEDS)
                    ),
                }
    return {
        name: {str(hosts): found for hosts, found in each.items()} for name, each in results.items()
    }
