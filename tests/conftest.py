import gc
import itertools
import os
import sys

import lance
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, settings

from support.processes import WorkerProcess
from support.scale import scale_down
from support.tables import embeddings, numbered

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0")
# Idle threads spin, and take the cores from the tests that run beside them.
os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")
gc.set_threshold(20_000)  # importing and tracing TensorFlow set off thousands of collections
for variable in [name for name in os.environ if name.startswith("LANCEFEED_")]:
    del os.environ[variable]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # so that no collection goes through TensorFlow's modules again


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def worker(root):
    started = WorkerProcess(root, "--transforms", "support.functions")
    yield started
    started.kill()


@pytest.fixture(scope="session")
def write(root):
    """Writes a table under the root, and gives its name."""
    numbers = itertools.count()

    def write_table(table, **options):
        name = f"table{next(numbers)}"
        lance.write_dataset(table, root / name, **options)
        return name

    return write_table


@pytest.fixture(scope="session")
def large(write):
    """About 200 MB: several pieces and several shuffle windows."""
    return write(embeddings(200_000), max_rows_per_file=70_000)


@pytest.fixture(scope="session")
def medium(write):
    return write(embeddings(200_000, width=14), max_rows_per_file=70_000)


@pytest.fixture
def scaled(medium, worker, monkeypatch):
    """13 MB that this process, and the workers that it starts now, treat as they would 200."""
    scale_down(monkeypatch.setattr)
    monkeypatch.setattr(WorkerProcess, "is_scaled", True)
    if "lancefeed._adapters.tensorflow.graph.failover" in sys.modules:
        monkeypatch.setattr("lancefeed._adapters.tensorflow.graph.failover._FETCH_SECONDS", 4.0)
    return medium


@pytest.fixture
def start_worker(root):
    started = []

    def start(*flags, root=root, **options):
        started.append(WorkerProcess(root, *flags, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture(scope="session")
def digits_uri(write, worker):
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = pa.FixedShapeTensorArray.from_numpy_ndarray((digits.images / 16).astype(np.float32))
    return f"{worker.url}/{write(pa.table({'pixels': pixels, 'label': digits.target}))}"


@pytest.fixture(scope="session")
def store():
    from support.store import Store

    started = Store()
    uri = "s3://bucket/sets/déjà/rows.lance"
    lance.write_dataset(numbered(500), uri, max_rows_per_file=200, storage_options=started.options)
    yield started
    started.server.shutdown()


@pytest.fixture(scope="session")
def spotty(write):
    """About 400 MB, nearly all in one row in 200. A sample sees none of those."""
    rng = np.random.default_rng(0)
    rows = [rng.bytes(2_000_000) if row % 200 == 7 else b"." for row in range(40_000)]
    return write(pa.table({"id": range(len(rows)), "x": rows}))
