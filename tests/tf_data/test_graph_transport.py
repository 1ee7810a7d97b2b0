"""What only the graph transport does. Most other tests run over both transports."""

import json
import subprocess
import sys

import pyarrow as pa
import pytest
import tensorflow as tf

import lancefeed
from support.arrays import flat
from support.processes import free_port, python, run_with, wait_until
from support.tables import numbered
from support.tensors import ids

DATA_SERVICE_WORKER = """
    import sys, tensorflow as tf
    service = tf.data.experimental.service
    server = service.WorkerServer(service.WorkerConfig(sys.argv[1], "127.0.0.1:%port%"))
    print("ready", flush=True)
    server.join()
"""
REMOTE_TASK = """
    import json, sys, tensorflow as tf
    server = tf.distribute.Server(json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    print("ready", flush=True)
    server.join()
"""
COORDINATOR = """
    import json, sys, lancefeed, tensorflow as tf
    cluster = tf.train.ClusterSpec(json.loads(sys.argv[2]))
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
    dataset = lancefeed.from_lance(sys.argv[1], columns=["id"]).shuffle(seed=1).batch(8)

    # A pipeline that is built eagerly on a remote host, as TPUStrategy builds them on a pod.
    remote = tf.distribute.OneDeviceStrategy("/job:worker/replica:0/task:1/device:CPU:0")
    print(json.dumps([step["id"].numpy().tolist() for step in dataset.take(3).distribute(remote)]))

    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    distributed = dataset.repeat().distribute(strategy)
    iterator = iter(coordinator.create_per_worker_dataset(distributed))

    @tf.function
    def drain(iterator):
        rows = tf.concat([next(iterator)["id"] for _ in range(3)], 0)
        return tf.distribute.coordinator.experimental_get_current_worker_index(), rows

    found = {}
    while len(found) < 2:
        scheduled = [coordinator.schedule(drain, [iterator]) for _ in range(2)]
        for worker, rows in coordinator.fetch(scheduled):
            found.setdefault(int(worker), rows.tolist())
    print(json.dumps([found[0], found[1]]))
"""


@pytest.fixture
def start_bare():
    """Starts TensorFlow processes that never import lancefeed."""
    started = []

    def start(*commands):
        started.extend(python(*c, framework="tensorflow", stdout=subprocess.PIPE) for c in commands)
        assert [each.stdout.readline() for each in started] == ["ready\n"] * len(started)

    yield start
    for each in started:
        each.kill()
        each.communicate()


def test_the_serialized_dataset_holds_no_python(write, worker):
    uri = f"{worker.url}/{write(numbered(5))}"
    for transport in ("stream", "graph"):
        dataset = lancefeed.from_lance(uri, transport=transport).shuffle().batch(2)
        assert (b"PyFunc" in dataset._as_serialized_graph().numpy()) == (transport == "stream")


def test_tf_data_service_workers_decode_each_row_once(write, worker, start_bare):
    jpegs = [
        tf.io.encode_jpeg(tf.fill([8, 8, 3], tf.uint8.as_numpy_dtype(i))).numpy()
        for i in range(200)
    ]
    filler = [bytes(200_000)] * 200  # so that there are many chunks to deal out
    name = write(pa.table({"id": range(200), "jpeg": jpegs, "filler": filler}))
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    start_bare(*[(DATA_SERVICE_WORKER, address)] * 2)
    dataset = lancefeed.from_lance(f"{worker.url}/{name}", transport="graph").shuffle()
    dataset = dataset.map(lambda row: (row["id"], tf.io.decode_jpeg(row["jpeg"])[0, 0, 0]))
    dataset = dataset.apply(service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher.target))
    found = sorted((int(row), int(shade)) for row, shade in dataset)
    assert [row for row, _ in found] == list(range(200))
    assert all(abs(row - shade) <= 2 for row, shade in found)


def test_one_coordinator_feeds_remote_tasks_their_splits(write, worker, start_bare):
    uri = f"{worker.url}/{write(numbered(400))}"
    cluster = {
        job: [f"127.0.0.1:{free_port()}" for _ in range(n)] for job, n in [("worker", 2), ("ps", 1)]
    }
    spec = json.dumps(cluster)
    start_bare(*[(REMOTE_TASK, spec, job, i) for job in cluster for i in range(len(cluster[job]))])
    eager, found = map(json.loads, run_with("tensorflow", COORDINATOR, uri, spec).splitlines())
    steps = ids(lancefeed.from_lance(uri).shuffle(seed=1).batch(8).take(3))
    assert eager == steps
    assert found == [flat(step[:4] for step in steps), flat(step[4:] for step in steps)]


def test_the_worker_reads_each_window_once(scaled, start_worker):
    worker = start_worker()
    dataset = (
        lancefeed.from_lance(f"{worker.url}/{scaled}", transport="graph").shuffle().batch(5000)
    )
    assert len(flat(ids(dataset))) == 200_000
    dataset.explain()  # a plan brings the metrics up to date
    # Lance reads whole pages, which at this scale reach far past a block. Twice would be over 3.
    assert 200_000 * 56 <= worker.metric("storage_bytes_total") < 1.8 * 200_000 * 64


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_fleet_frees_what_it_has_delivered(scaled, start_worker, shuffled):
    fleet = [start_worker(), start_worker()]
    uri = f"grpc://{fleet[0].address},{fleet[1].address}/{scaled}"
    dataset = lancefeed.from_lance(uri, transport="graph")
    epochs = 12 if shuffled else 1  # enough to move on to the second worker
    dataset = dataset.shuffle(seed=1) if shuffled else dataset
    batches = iter(dataset.batch(1000).repeat(epochs))
    found = next(batches)["id"].numpy().tolist()
    wait_until(lambda: sum(each.metric("cache_bytes", cache="pages") for each in fleet) > 0)
    found += flat(ids(batches))
    assert sorted(found) == sorted([*range(200_000)] * epochs)
    for worker in fleet:
        wait_until(lambda w=worker: w.metric("sent_rows_total") > 0)
        wait_until(
            lambda w=worker: (
                w.metric("cache_bytes", cache="pages") + w.metric("reserved_bytes") == 0
            ),
            15,
        )


def test_what_cannot_run_without_python_is_refused_with_the_reason(write, root, worker):
    name = write(numbered(3))
    with pytest.raises(ValueError, match="no TLS"):
        lancefeed.from_lance(f"grpc+tls://{worker.address}/{name}", transport="graph")
    with pytest.raises(ValueError, match="lancefeed serve"):
        lancefeed.from_lance(root / name, transport="graph")
    dataset = lancefeed.from_lance(f"{worker.url}/{name}", transport="graph")
    with pytest.raises(ValueError, match="yield_fn runs as Python"):
        dataset.as_supervised(
            "id", "id", yield_fn=max, output_signature=tf.TensorSpec([], tf.int64)
        )


def test_a_tensorflow_without_the_ops_gets_a_clear_message(write, worker, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow.distribute.experimental.rpc.kernels", None)
    with pytest.raises(ValueError, match="needs the RPC ops"):
        lancefeed.from_lance(f"{worker.url}/{write(numbered(3))}", transport="graph")
