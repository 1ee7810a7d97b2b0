"""A failure is classed rightly."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import pytest

import lancefeed
from lancefeed_server.functions.errors import is_outage
from lancefeed_server.storage.lance_errors import reading
from support.arrays import flat, ids
from support.nginx import nginx
from support.processes import uri_of, wait_until
from support.tables import numbered


@pytest.mark.parametrize("failure", ["429 Slow Down", "500 Oops", "503 Busy", "cut"])
def test_passing_faults_through_opendal_are_retried(store, failure, caplog):
    options = store.options | {"use_opendal": "true"}
    feed = lancefeed.Feed("s3://bucket/sets/déjà/rows", storage_options=options, columns=["id"])
    feed = feed.filter(f"'{failure}' != ''")  # So that no other case has kept its rows.
    store.failure, store.failures_left = failure, 10**6
    try:
        with ThreadPoolExecutor() as pool:
            found = pool.submit(ids, feed)
            wait_until(lambda: "retrying" in caplog.text or found.done())
            store.failures_left = 0
            assert found.result() == list(range(500)) and "retrying" in caplog.text
    finally:
        store.failure, store.failures_left = "400 Bad Request", 0


def test_an_unknown_storage_error_is_worth_retrying():
    with pytest.raises(ConnectionError), reading("dataset"):
        raise OSError("LanceError(IO): something new")


@pytest.mark.parametrize(
    "text",
    ["user was not found", "Too many open files", "Permission denied", "corrupt, LanceError(IO)"],
)
def test_a_cells_text_does_not_choose_the_exception(feed, text):
    rows = feed(pa.table({"s": [text]}))
    for sql in (
        "CAST(s AS INT)",
        "to_timestamp(s)",
        "to_timestamp(s, '%Y')",
        "regexp_like(s, s || '(')",
    ):
        with pytest.raises(ValueError, match="Cannot cast|Error parsing|Regular expression"):
            list(rows.select({"x": sql}))
        with pytest.raises(ValueError, match="Cannot cast|Error parsing|Regular expression"):
            rows.filter(f"{sql} IS NULL")


def test_a_files_name_does_not_make_a_bad_row_an_outage():
    assert not is_outage(OSError("cannot identify image file 'AWS Error.png'"))
    assert is_outage(OSError("When reading key 'a' in bucket 'b': AWS Error NETWORK_CONNECTION"))


def test_a_worker_that_is_out_of_files_is_passed_over(start_worker, write):
    workers = [start_worker("--no-data-port") for _ in range(2)]
    name = write(numbered(100), max_rows_per_file=10)
    feed = lancefeed.Feed(uri_of(workers, name), columns=["id"]).batch(10)
    for _ in range(100):  # Each call takes any of a worker's connections, and all must be made.
        feed.explain()
    pid = workers[0].process.pid
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    lowest_free = min(set(range(len(used) + 1)) - used)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (lowest_free, lowest_free))
    assert all(flat(ids(feed)) == list(range(100)) for _ in range(4))
    assert "Too many open files" in workers[0].log


@pytest.mark.parametrize("code", [grpc.StatusCode.INTERNAL, grpc.StatusCode.UNIMPLEMENTED])
def test_what_cannot_pass_is_reported_at_once(code):
    calls = []

    def plan(request, context):
        calls.append(request)
        context.abort(code, "the reason")

    handler = {"Plan": grpc.unary_unary_rpc_method_handler(plan)}
    handlers = [grpc.method_handlers_generic_handler("lancefeed.v1.Feed", handler)]
    server = grpc.server(ThreadPoolExecutor(), handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with pytest.raises(RuntimeError, match=f"{code.name}: the reason"):
        lancefeed.Feed(f"grpc://127.0.0.1:{port}/name")
    server.stop(None)
    assert len(calls) == 1


def test_a_proxys_size_limit_is_reported_at_once(worker, write, tmp_path, caplog):
    with nginx(worker.address, tmp_path, max_body="4k") as address:
        feed = lancefeed.Feed(f"grpc://{address}/{write(numbered(5))}")
        with pytest.raises(RuntimeError, match="proxy.*413"):
            feed.filter(f"id IN {tuple(range(5000))}")
    assert "retrying" not in caplog.text


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_a_worker_behind_a_proxy_is_failed_over(start_worker, worker, scaled, tmp_path, number):
    hidden = start_worker("--no-data-port")  # or the rows would go round the proxy
    with nginx(hidden.address, tmp_path) as address:
        feed = lancefeed.Feed(f"grpc://{address},{worker.address}/{scaled}").batch(2000)
        iterator = iter(feed)
        found = [next(iterator)["id"].tolist()]
        hidden.signal(number)
        assert flat(found + ids(iterator)) == list(range(200_000))


def test_after_an_outage_the_same_step_is_tried_again(start_worker, scaled):
    worker = start_worker()
    feed = lancefeed.Feed(f"{worker.url}/{scaled}", timeout=0.3).batch(2000)
    iterator = iter(feed)
    worker.kill()
    with pytest.raises(ConnectionError, match="no answer"):
        next(iterator)
    start_worker(port=worker.port)
    for _ in range(
        100
    ):  # Each call takes any of a worker's connections, and all must be made. again
        lancefeed.Feed(f"{worker.url}/{scaled}")
    assert flat(ids(iterator)) == list(range(200_000))


def test_a_reader_may_be_closed_while_another_thread_waits(worker, write):
    rows = lancefeed.Feed(f"{worker.url}/{write(numbered(40))}")
    reading = rows.transform("waits", seconds=0.3, only=1).batch(4).epoch(0)._arrays.reading
    reader = reading.reader(0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.read, 0)
        for _ in range(20):
            time.sleep(0.02)
            reader.close()
        assert waiting.result()[0][0]["id"].to_pylist()[:4] == [0, 1, 2, 3]
