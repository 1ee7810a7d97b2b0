"""What only the graph transport does."""

import json
import os
import subprocess
import sys
import threading

import pyarrow as pa
import pytest

import lancefeed
from support.arrays import flat
from support.lazy import tf
from support.processes import free_port, run_program, start_program, wait_until
from support.tables import numbered
from support.tensors import ids


@pytest.fixture
def start_bare():
    """Starts TensorFlow processes that never import lancefeed."""
    started = []

    def start(*commands):
        started.extend(
            start_program(*c, framework="tensorflow", stdout=subprocess.PIPE) for c in commands
        )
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


@pytest.mark.slow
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
    start_bare(*[("tf_data/data_service_worker", address)] * 2)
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
    start_bare(
        *[
            ("tf_data/remote_task", spec, job, i)
            for job in cluster
            for i in range(len(cluster[job]))
        ]
    )
    eager, found = map(
        json.loads,
        run_program("tf_data/coordinator", uri, spec, framework="tensorflow").splitlines(),
    )
    steps = ids(lancefeed.from_lance(uri).shuffle(seed=1).batch(8).take(3))
    assert eager == steps
    assert found == [flat(step[:4] for step in steps), flat(step[4:] for step in steps)]


@pytest.mark.slow
def test_the_worker_reads_each_window_once(scaled, start_worker):
    worker = start_worker()
    dataset = (
        lancefeed.from_lance(f"{worker.url}/{scaled}", transport="graph").shuffle().batch(5000)
    )
    assert len(flat(ids(dataset))) == 200_000
    dataset.explain()  # a plan brings the metrics up to date
    # Lance reads whole pages, which at this scale reach far past a block. Twice would be over 3.
    assert 200_000 * 56 <= worker.metric("storage_bytes_total") < 1.8 * 200_000 * 64


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_graph_transport_checks_the_token_on_each_fetch(start_worker, write):
    worker = start_worker(env={"LANCEFEED_TOKEN": "s3cret"})
    uri = f"{worker.url}/{write(numbered(3))}"
    dataset = lancefeed.from_lance(uri, transport="graph", token="s3cret")
    assert dataset.element_spec and "s3cret" not in repr([dataset, dataset.explain()])
    worker.kill()
    start_worker(port=worker.port, env={"LANCEFEED_TOKEN": "another"})
    with pytest.raises(tf.errors.UnauthenticatedError, match="token is wrong"):
        ids(dataset)


@pytest.mark.slow
def test_the_graph_transport_reconnects_soon_after_a_long_outage(start_worker, write):
    """Its channels would try at about 26 s and 43 s, each give or take a fifth of the wait."""
    worker = start_worker()
    dataset = lancefeed.from_lance(
        f"{worker.url}/{write(numbered(3))}", transport="graph", timeout=37
    )
    assert ids(dataset) == [0, 1, 2]
    worker.kill()
    restart = threading.Timer(29, start_worker, kwargs={"port": worker.port})
    restart.start()
    try:
        assert ids(dataset) == [0, 1, 2]
    finally:
        restart.join()


def test_the_graph_transport_goes_round_a_proxy_in_the_environment(write, worker):
    proxy = f"http://127.0.0.1:{free_port()}"
    env = os.environ | {"https_proxy": proxy, "http_proxy": proxy, "no_proxy": "other"}
    uri = f"{worker.url}/{write(numbered(3))}"
    assert run_program("tf_data/count_rows", uri, framework="tensorflow", env=env) == "3\n"


def test_its_stats_have_no_figures(write, worker):
    stats = lancefeed.from_lance(f"{worker.url}/{write(numbered(3))}", transport="graph").stats()
    assert (stats["route"], stats["rows"]) == ("graph", None)
