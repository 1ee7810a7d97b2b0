"""A real S3 server on loopback, which can be told to fail or to stall."""

import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import pytest
import requests
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import lancefeed
from support.tables import numbered
from support.tensors import elements, ids


class Store:
    def __init__(self):
        self.failures_left = 0
        self.is_open = threading.Event()
        self.is_open.set()
        self._app = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._handle, threaded=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.options = {
            "aws_endpoint": f"http://127.0.0.1:{self.server.port}",
            "aws_region": "us-east-1",
            "aws_access_key_id": "key",
            "aws_secret_access_key": "secret",
            "aws_allow_http": "true",
        }

    def _handle(self, environ, start_response):
        self.is_open.wait()
        if self.failures_left > 0 and "/data/" in environ["PATH_INFO"]:
            self.failures_left -= 1
            start_response("400 Bad Request", [])  # one that the S3 client does not retry itself
            return [b"<Error><Code>RequestTimeout</Code></Error>"]
        return self._app(environ, start_response)


@pytest.fixture(scope="session")
def store():
    started = Store()
    requests.put(
        f"{started.options['aws_endpoint']}/bucket", proxies={"http": None}
    ).raise_for_status()
    uri = "s3://bucket/sets/déjà/rows.lance"
    lance.write_dataset(numbered(500), uri, max_rows_per_file=200, storage_options=started.options)
    yield started
    started.server.shutdown()


def test_a_worker_serves_an_object_store_through_passing_errors(store, start_worker, transport):
    def shuffled(uri, **options):
        return lancefeed.from_lance(uri, **options).filter("id % 9 > 0").shuffle().batch(64)

    expected = elements(shuffled("s3://bucket/sets/déjà/rows", storage_options=store.options))
    assert len(expected) == 7
    env = {key.upper(): value for key, value in store.options.items()}
    worker = start_worker(root="s3://bucket/sets/", env=env)
    dataset = shuffled(f"{worker.url}/déjà/rows", transport=transport)
    assert dataset.element_spec  # planned before the store starts to fail
    store.failures_left = 40
    assert elements(dataset) == expected
    assert worker.metric("errors_total", code="UNAVAILABLE") > 0
    store.failures_left = 0
    with pytest.raises(FileNotFoundError, match="did you mean 'déjà/rows'"):
        lancefeed.from_lance(f"{worker.url}/déjà/rowz")
    with pytest.raises(ValueError, match="its own storage settings"):
        lancefeed.from_lance(f"{worker.url}/déjà/rows", storage_options=store.options)


def test_a_slow_plan_or_read_is_not_cut_off(store, start_worker):
    env = {key.upper(): value for key, value in store.options.items()}
    worker = start_worker(root="s3://bucket/sets", env=env)
    uri = f"{worker.url}/déjà/rows"
    opened = [lancefeed.from_lance(uri, transport=t, timeout=0.1) for t in ("stream", "graph")]
    datasets = [dataset.select(["id"]).batch(500) for dataset in opened]
    assert all(dataset.element_spec for dataset in datasets)
    store.is_open.clear()
    threading.Timer(13, store.is_open.set).start()  # longer than a frozen worker is given
    with ThreadPoolExecutor() as pool:
        reads = pool.map(ids, datasets)
        assert opened[0].filter("id < 7").num_rows == 7
        assert list(reads) == [[list(range(500))]] * 2
    assert (
        worker.metric("errors_total") == 0
        and worker.metric("call_seconds_count", method="Read") == 1
    )
