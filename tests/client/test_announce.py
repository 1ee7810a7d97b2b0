"""`serve --announce` and `grpc:///name`: workers that a job finds."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import lancefeed
from lancefeed._reader import fleet
from lancefeed_wire import announcements
from support.arrays import flat, ids
from support.processes import free_port, wait_until
from support.tables import numbered


def test_a_trainer_waits_for_the_first_takes_in_later_ones_and_passes_over_the_dead(
    write, start_worker, tmp_path, monkeypatch
):
    folder, name = tmp_path / "not yet there", write(numbered(400))
    monkeypatch.setenv("LANCEFEED_WORKERS", str(folder))
    monkeypatch.setattr(fleet, "_RESOLVE_SECONDS", 0.1)
    with pytest.raises(ConnectionError, match="not yet there for 0.1 s: none has announced"):
        lancefeed.Feed(f"grpc:///{name}", timeout=0.1)
    announcements.announce(folder, f"127.0.0.1:{free_port()}")
    (folder / "junk.worker").write_bytes(b"\xff no address")
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(lancefeed.Feed, f"grpc:///{name}")
        first = start_worker("--announce", folder)
        feed = waiting.result().batch(10)

    def has_read_from(worker):
        assert flat(ids(feed)) == list(range(400))
        return worker.address in feed.stats()["workers"]

    assert has_read_from(first) and f"grpc:///{name}" in repr(feed)
    second = start_worker("--announce", folder)
    wait_until(lambda: has_read_from(second))
    first.kill()
    assert has_read_from(second) and first.address in announcements.announced(folder)
    os.utime(announcements.file_for(folder, first.address), (1e9, 1e9))
    second.signal(signal.SIGTERM)
    assert first.address not in announcements.announced(folder) and second.process.wait() == 0
    assert second.address not in announcements.announced(folder)


def test_the_variable_may_list_addresses_and_a_pickle_takes_its_own_jobs(
    write, worker, monkeypatch
):
    name = write(numbered(4))
    with pytest.raises(ValueError, match="needs LANCEFEED_WORKERS"):
        lancefeed.Feed(f"grpc:///{name}")
    monkeypatch.setenv("LANCEFEED_WORKERS", f"127.0.0.1:{free_port()}, {worker.address}")
    saved = pickle.dumps(lancefeed.Feed(f"grpc:///{name}", timeout=0.2))
    assert ids(pickle.loads(saved)) == [0, 1, 2, 3]
    monkeypatch.setenv("LANCEFEED_WORKERS", f"127.0.0.1:{free_port()}")
    with pytest.raises(ConnectionError):
        ids(pickle.loads(saved))
