"""A wait is put down to its cause, on the client and in the worker's metrics."""

import json
import re
import signal
import subprocess
import threading
import time

import lance
import psutil
import pytest
import requests

import lancefeed
from lancefeed._reader import pace, stats
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.request.timing import Clock
from lancefeed_server.serving import metrics
from lancefeed_server.storage.root import Root
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from support.processes import REPOSITORY, TOOLS, free_port, uri_of, wait_until
from support.tables import numbered, pinned


@pytest.fixture(scope="module")
def name(write):
    return write(numbered(64))


def main_cause(found):
    return max(found["waited"], key=found["waited"].get)


@pytest.mark.parametrize("route", ["grpc", "data port", "embedded"])
def test_a_slow_function_is_named_by_every_route(route, name, root, worker, start_worker):
    import support.functions  # noqa: F401 (for the embedded worker)

    if route == "grpc":
        worker = start_worker("--transforms", "support.functions", "--no-data-port")
    rows = lancefeed.Feed(f"{root if route == 'embedded' else worker.url}/{name}")
    wait_until(lambda: list(rows) and rows.stats()["route"] == route)
    slow, other = rows.transform("slow", seconds=0.5).batch(64), rows.take(1)
    for epoch in range(2):
        list(slow.epoch(epoch))
    wait_until(lambda: slow.stats()["waited"]["transforms"] > 0.9)
    found = slow.stats()
    assert (found["rows"], found["route"], main_cause(found)) == (128, route, "transforms")
    assert [each["bytes"] for each in found["workers"].values()] == [found["bytes"]]
    assert found["waited"]["conversion"] > 0 == other.stats()["rows"]


def test_a_paused_worker_leaves_its_trace(name, start_worker, caplog, monkeypatch):
    worker, paused = (start_worker("--no-data-port") for _ in range(2))
    monkeypatch.setattr(pace, "_SLOW_SECONDS", 1000)  # or a busy machine could send it to rest
    feed = lancefeed.Feed(uri_of([worker, paused], name)).batch(64)
    wait_until(lambda: list(feed) and len(feed.stats()["workers"]) == 2)
    time.sleep(1.1)  # a worker that was still planning is passed over for a second
    monkeypatch.setattr(stats, "JUDGED_SECONDS", 1)
    paused.signal(signal.SIGSTOP)  # which takes a moment, in which it could still answer
    wait_until(lambda: psutil.Process(paused.process.pid).status() == psutil.STATUS_STOPPED)
    threading.Timer(3, paused.signal, [signal.SIGCONT]).start()
    list(feed), list(feed)
    found = feed.stats()["workers"]
    assert found[paused.address]["waited"]["network"] > 2 and len(found) == 2
    assert found[paused.address]["waited_seconds"] > found[worker.address]["waited_seconds"]
    (line,) = [each for each in caplog.messages if "bottleneck" in each]
    assert "most on network" in line and "data ports" in line


def test_slow_storage_is_named(store, start_worker):
    lance.write_dataset(numbered(9), "s3://bucket/slow/rows", storage_options=store.options)
    worker = start_worker("--tables-mib", 0, root="s3://bucket/slow", env=store.env)
    feed = lancefeed.Feed(f"{worker.url}/rows")
    list(feed)
    store.is_open.clear()
    threading.Timer(1.5, store.is_open.set).start()
    list(feed)
    wait_until(lambda: feed.stats()["waited"]["storage"] > 1)
    assert main_cause(feed.stats()) == "storage"


def test_a_worker_tells_of_a_wait_for_memory(root, name):
    worker, clock = Worker(Root(str(root))), Clock()
    request = pb.ReadRequest(query=pinned(worker.plan, name)[0], stop_step=64)
    everything = worker.budget.reserve(1 << 60)
    threading.Timer(1, everything.resize, [0]).start()
    assert sum(map(len, worker.read(request, clock))) == 64
    seconds = clock.seconds
    assert max(seconds, key=seconds.get) == "admission" and seconds["admission"] > 0.5


def test_only_so_many_datasets_get_a_label(monkeypatch):
    monkeypatch.setattr(metrics, "_datasets", set())
    labels = [metrics.dataset_label(f"set{number}.lance") for number in [*range(500), 7]]
    assert len(set(labels)) == metrics.MAX_DATASETS + 1 and labels[-2:] == ["(other)", "set7"]


def test_prometheus_answers_every_query_of_the_dashboard(start_worker, name, tmp_path):
    worker = start_worker("--cache-dir", tmp_path / "cache", "--transforms", "support.functions")
    address = f"127.0.0.1:{free_port()}"
    target = re.search(r"metrics on http://(\S+)/", worker.log)[1]
    job = {
        "job_name": "workers",
        "scrape_interval": "500ms",
        "static_configs": [{"targets": [target]}],
    }
    (tmp_path / "config").write_text(json.dumps({"scrape_configs": [job]}))
    flags = {
        "config.file": tmp_path / "config",
        "storage.tsdb.path": tmp_path / "db",
        "web.listen-address": address,
    }
    dashboard = json.loads((REPOSITORY / "deploy/grafana.json").read_text())
    queries = [each["expr"] for panel in dashboard["panels"] for each in panel["targets"]]
    session = requests.Session()
    session.trust_env = False

    def answer(query):
        query = query.replace("$__rate_interval", "1m").replace("$dataset", name)
        try:
            reply = session.get(f"http://{address}/api/v1/query", params={"query": query})
        except requests.ConnectionError:
            return None
        assert reply.status_code in (200, 503), reply.text
        return reply.ok and reply.json()["data"]["result"]

    def works():
        list(lancefeed.Feed(f"{worker.url}/{name}", job="ours").transform("seeded").batch(64))
        with pytest.raises(FileNotFoundError):
            lancefeed.Feed(f"{worker.url}/absent")
        return all(map(answer, queries))

    command = [TOOLS / "prometheus", *(f"--{flag}={value}" for flag, value in flags.items())]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as prometheus:
        try:
            wait_until(works)
            assert [each["metric"] for each in answer(queries[0])] == [{"dataset": name}]
            assert answer(queries[-1])[0]["metric"] == {"exported_job": "ours"}
        finally:
            prometheus.kill()
    assert len(queries) > 10 and worker.metric("sent_rows_total", dataset="absent") == 0


def test_the_first_batch_of_a_large_mix_reads_only_the_sources_that_it_draws_on(root, write):
    rows = lancefeed.Feed(root / write(numbered(400)), columns="id")
    sources = [rows.filter(f"id % 40 = {rest}") for rest in range(40)]
    mixed = lancefeed.mix(sources, [1] * 40).batch(4).take(100)
    batches = iter(mixed)
    given = next(batches)["id"].tolist()
    assert 4 <= mixed.stats()["rows"] <= 40
    assert sorted(given + [key for batch in batches for key in batch["id"]]) == list(range(400))
