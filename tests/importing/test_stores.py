"""Sources and tables on each of the three clouds."""

import os
from itertools import cycle

import lance
import pytest

import lancefeed
from lancefeed._cli import main
from lancefeed_server.storage import files
from lancefeed_server.writing import lock
from support.arrays import ids
from support.sources import lines, put
from support.store import GoogleStore, azurite
from support.tables import numbered
from support.tiers import cases

pytestmark = pytest.mark.waits


@pytest.fixture
def scheme():
    return "s3"


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    """One for all tests, since Lance keeps its client for a container."""
    with azurite(tmp_path_factory.mktemp("azurite")) as env:
        yield env


@pytest.fixture(scope="module")
def google():
    store = GoogleStore()
    yield store.env
    store.server.shutdown()


@pytest.fixture
def bucket(scheme, store, monkeypatch, request):
    other = {"az": "azure", "gs": "google"}.get(scheme)
    for name, value in (request.getfixturevalue(other) if other else store.env).items():
        monkeypatch.setenv(name, value)
    for name in ("_BEAT_SECONDS", "_DEAD_SECONDS"):
        monkeypatch.setattr(lock, name, getattr(lock, name) / 10)
    files._client.cache_clear()
    yield f"{scheme}://bucket/{os.urandom(4).hex()}"
    files._client.cache_clear()


@cases("scheme", "s3", slow=["gs", "az"])
def test_import_append_kill_replace_add_and_read(command, bucket, monkeypatch):
    source, table = f"{bucket}/raw", f"{bucket}/t"
    files.write(f"{source}/day=1/é 1.jsonl", lines([{"id": 0}, {"id": 1}]))
    assert "wrote 2 rows" in command(source, table)
    files.write(f"{source}/day=2/a.jsonl", lines([{"id": 2}]))
    for place in ("commit.extended", "target.Target._finish"):
        with monkeypatch.context() as patch:
            patch.setattr(
                f"lancefeed_server.writing.importing.{place}", lambda *_: os.stat("killed")
            )
            command(source, table, "--append", fails=True)
    files.write(f"{source}/day=1/é 1.jsonl", lines([{"id": 1}, {"id": 3}, {"id": 4}]))
    assert "held 1 of the files" in command(f"{source}/*/*.jsonl", table, "--append", "--replace")
    assert ids(lancefeed.Feed(table)) == [2, 1, 3, 4]
    assert not files.listing(f"{table}/_import", recursive=True)
    feed = lancefeed.Feed(table, columns="id").batch(2)
    assert sum(feed.split(2, at).write_columns("y", lambda b: -b["id"]) for at in (0, 1)) == 4
    flags = "--transforms", "support.functions", "--transform", "inverse", "--processes", "1"
    main(["add", table, *flags], standalone_mode=False)
    first = next(iter(lancefeed.Feed(table)))
    assert (first["y"], first["inverse"]) == (-2, 1 / -598)


@cases("scheme", "s3", "local", slow=["gs", "az"])
def test_only_one_import_writes_a_table_at_a_time(command, bucket, scheme, here):
    dest = str(here / "t") if scheme == "local" else f"{bucket}/t"
    put("a.csv", "x\n1\n")
    with lock.locked(dest, "_imported", "import"):
        assert "another import" in command("a.csv", dest, fails=True)
    files.write(f"{dest}/_imported/lock", "of a process that has died")
    assert "wrote 1 rows" in command("a.csv", dest)


def test_a_passing_failure_of_any_request_is_retried(command, bucket, store, monkeypatch):
    def every_other(environ, start_response):
        if "/busy/" in environ["PATH_INFO"] and next(turns):
            failed.append(environ["REQUEST_METHOD"])
            start_response("503 Slow Down", [])
            return []
        return app(environ, start_response)

    files.write(f"{bucket}/busy/a.csv", "x\n1\n")
    app, failed, turns = store._app, [], cycle([True, False])
    monkeypatch.setattr(store, "_app", every_other)
    assert "wrote 1 rows" in command(f"{bucket}/busy", "t") and {"GET", "HEAD"} <= {*failed}


def test_a_store_that_fails_is_never_a_broken_record(command, bucket, store, here, monkeypatch):
    lance.write_dataset(numbered(30), "source.lance", max_rows_per_file=10)
    os.remove(next((here / "source.lance/data").iterdir()))
    command("source.lance", "t", "--on-error", "skip", fails=True)
    files.write(f"{bucket}/failing/a.jsonl", lines([{"x": 1}]))
    monkeypatch.setattr(store, "failing", "/failing/a")
    monkeypatch.setattr(store, "failures_left", 100)
    assert "the store failed" in command(f"{bucket}/failing", "t", "--on-error", "skip", fails=True)
    assert not (here / "t/_versions").exists()
