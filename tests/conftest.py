import gc
import itertools
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import lancefeed
from support.column_cases import CASES, table_of
from support.processes import WorkerProcess
from support.scale import SCALED, scale_down
from support.tables import embeddings, numbered
from support.tiers import sized

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0")
# Idle threads spin, and take the cores from the tests that run beside them.
os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")
os.environ["LOKY_MAX_CPU_COUNT"] = "2"  # So a worker has one process on any machine.
os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # so that programs find `support`
gc.set_threshold(20_000)  # importing and tracing TensorFlow set off thousands of collections
for variable in [name for name in os.environ if name.startswith("LANCEFEED_")]:
    del os.environ[variable]

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=sized(50, long=200),
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


_FRAMEWORKS = {"tensorflow", "torch", "jax"}
_LONGEST_FIRST = ["tensorflow", "store", "frameworks", "faults", "client", "server", "importing"]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "tf_data":
            item.add_marker("tensorflow")
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    items.sort(key=_turn)


def _group_of(item):
    """The tests of a group share a process, and so their fixtures and their slow imports."""
    if item.get_closest_marker("tensorflow"):
        return "tensorflow.graph" if "graph" in item.nodeid else "tensorflow"
    if "store" in item.fixturenames:
        return "store"
    return f"{item.path.parent.name}.{item.path.stem}"


def _turn(item):
    """The long groups start first, so that the processes end together."""
    kind = _group_of(item).partition(".")[0]
    return _LONGEST_FIRST.index(kind) if kind in _LONGEST_FIRST else len(_LONGEST_FIRST)


def pytest_collection_finish():
    assert not _FRAMEWORKS & sys.modules.keys(), "a test file imports a framework: see support.lazy"
    gc.freeze()  # so that no collection goes through the modules again


@cache
def _load_tensorflow():
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow"):
        _load_tensorflow()


@pytest.fixture(autouse=True)
def _no_framework_by_accident():
    before = _FRAMEWORKS & sys.modules.keys()
    yield
    imported = (_FRAMEWORKS & sys.modules.keys()) - before
    assert not imported, "mark the test `tensorflow`, or run it as a program"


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
def write_once(root, tmp_path_factory, worker_id):
    """As `write`, for a large table. One process makes it, and the others link to its files."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def write_table(name, make_table, **options):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name / "_versions").exists():
                lance.write_dataset(make_table(), shared / name, **options)
        shutil.copytree(shared / name, root / name, copy_function=os.link)
        return name

    return write_table


@pytest.fixture(scope="session")
def feed(write, worker):
    """A table as a Feed, through a worker."""
    return lambda table, **options: lancefeed.Feed(f"{worker.url}/{write(table, **options)}")


@pytest.fixture(scope="session")
def large(write_once):
    """About 200 MB: several pieces and several shuffle windows."""
    return write_once("large", lambda: embeddings(200_000), max_rows_per_file=70_000)


@pytest.fixture(scope="session")
def medium(write_once):
    return write_once("medium", lambda: embeddings(200_000, width=14), max_rows_per_file=70_000)


@pytest.fixture(scope="session")
def every_type(write_once):
    def make_table():
        return table_of(CASES, repeats=3).append_column("id", pa.array(range(9)))

    return write_once("every_type", make_table, max_rows_per_file=4, data_storage_version="2.2")


@pytest.fixture
def scaled(medium, monkeypatch, request):
    """13 MB that this process, and the workers that the test starts, treat as they would 200."""
    scale_down(monkeypatch.setattr)
    if request.node.get_closest_marker("tensorflow"):
        monkeypatch.setattr("lancefeed._adapters.tensorflow.graph.failover._FETCH_SECONDS", 4.0)
    return medium


@pytest.fixture
def start_worker(root, request):
    started, usual = [], SCALED if "scaled" in request.fixturenames else None

    def start(*flags, root=root, constants=usual, **options):
        started.append(WorkerProcess(root, *flags, constants=constants, **options))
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
def spotty(write_once):
    """About 400 MB, nearly all in one row in 200. A sample sees none of those."""

    def make_table():
        rng = np.random.default_rng(0)
        rows = [rng.bytes(2_000_000) if row % 200 == 7 else b"." for row in range(40_000)]
        return pa.table({"id": range(len(rows)), "x": rows})

    return write_once("spotty", make_table)
