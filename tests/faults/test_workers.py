"""Workers fail in mid-epoch, and the batches stay those of an undisturbed run.

The stream transport reads as NumPy does. The graph transport has a failover of its own.
"""

import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import lance
import numpy as np
import pytest

import lancefeed
from lancefeed._reader import fleet
from support.arrays import ids
from support.processes import free_port, uri_of, wait_until
from support.proxy import CuttingProxy
from support.routes import by_route, error_by_route, warmed, worker_flags
from support.scale import scale_down
from support.tables import numbered
from support.tiers import TRANSPORTS, cases


def batches(uri, route=None, epochs=2, **options):
    """Epochs of the default shuffle, which are more than is read ahead."""
    feed = lancefeed.Feed(uri, **options).shuffle(seed=1).batch(2000).repeat(epochs)
    return by_route(feed, route)


def digest(batch):
    rows, last_values = np.asarray(batch["id"]), np.asarray(batch["x"])[:, -1]
    return rows[0], rows[-1], (last_values.view(np.int32) * rows).sum()


def rest(iterator, steps=None):
    return list(map(digest, islice(iterator, steps)))


def busiest(workers):
    return max(workers, key=lambda worker: worker.metric("sent_rows_total"))


@pytest.fixture(scope="module")
def undisturbed(medium, root):
    with pytest.MonkeyPatch.context() as patch:
        scale_down(patch.setattr)
        return rest(batches(root / medium))


@cases("route", "data port", slow=TRANSPORTS)
def test_reads_are_spread_over_all_workers(start_worker, scaled, route):
    workers = [start_worker(), start_worker()]
    feed = lancefeed.Feed(uri_of(workers, scaled)).shuffle(seed=1, exact=True).batch(2000)
    assert len(rest(by_route(feed, route))) == 100
    rows = [worker.metric("sent_rows_total") for worker in workers]
    assert min(rows) > 50_000 and sum(rows) == 200_000


@pytest.fixture
def disturbed(start_worker, scaled, route):
    """Signals the busier of two workers in mid-epoch. Gives the batches, and that worker."""

    def read(number):
        workers = [start_worker(*worker_flags(route)) for _ in range(2)]
        if route == "data port":
            warmed(lancefeed.Feed(uri_of(workers, scaled)), *workers)
        iterator = iter(batches(uri_of(workers, scaled), route))
        found, victim = rest(iterator, 3), busiest(workers)
        victim.signal(number)
        return found + rest(iterator), victim

    return read


@cases("route", "data port", "grpc", "graph", slow=["stream"])
def test_a_killed_worker_changes_nothing(disturbed, undisturbed):
    assert disturbed(signal.SIGKILL)[0] == undisturbed


@cases("route", "data port", "grpc", slow=TRANSPORTS)
def test_a_frozen_worker_changes_nothing(disturbed, undisturbed):
    assert disturbed(signal.SIGSTOP)[0] == undisturbed


@cases("route", "data port", "grpc")
def test_a_drained_worker_changes_nothing(disturbed, undisturbed):
    found, drained = disturbed(signal.SIGTERM)
    assert found == undisturbed and drained.process.wait() == 0


@cases("route", "data port", slow=TRANSPORTS)
def test_the_only_worker_can_start_late_and_restart(start_worker, scaled, undisturbed, route):
    port = free_port()
    with ThreadPoolExecutor() as pool:
        late = pool.submit(start_worker, port=port)
        iterator = iter(batches(f"grpc://127.0.0.1:{port}/{scaled}", route))
        found = rest(iterator, 3)
        late.result().kill()
        pool.submit(start_worker, port=port)
        assert found + rest(iterator) == undisturbed


@cases("route", "grpc", slow=TRANSPORTS)
def test_connections_cut_inside_a_batch_change_nothing(start_worker, scaled, undisturbed, route):
    worker = start_worker("--no-data-port")  # or the rows would go round the proxy
    proxy = CuttingProxy(worker.port, cut_after=320_000, cuts=4)
    assert rest(batches(f"grpc://{proxy.address}/{scaled}", route)) == undisturbed
    assert proxy.cuts_left <= 0
    proxy.close()


def test_workers_come_and_go_behind_a_dns_name(start_worker, scaled, root, monkeypatch):
    first = start_worker()
    second = start_worker("--host", "127.0.0.2", port=first.port)
    hosts, resolve = ["127.0.0.1"], socket.getaddrinfo

    def fake_dns(name, *arguments, **options):
        known = hosts if name == "workers.test" else [name]
        return [entry for host in known for entry in resolve(host, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", fake_dns)
    monkeypatch.setattr(fleet, "_RESOLVE_SECONDS", 0)
    iterator = iter(batches(f"grpc://workers.test:{first.port}/{scaled}", epochs=6))
    found = rest(iterator, 3)
    hosts.append("127.0.0.2")
    found += rest(iterator, 340)
    assert second.metric("sent_rows_total") > 0
    hosts.remove("127.0.0.1")
    first.kill()
    assert found + rest(iterator) == rest(batches(root / scaled, epochs=6))


def test_a_wrong_address_is_named_after_a_warning(caplog):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(ConnectionError, match=f"no answer from {address}"):
        lancefeed.Feed(f"grpc://{address}/name", timeout=0.3)
    assert f"retrying {address}" in caplog.text


@cases("route", "data port", *TRANSPORTS)
def test_with_every_worker_gone_the_error_names_them(start_worker, scaled, route):
    worker = start_worker()
    iterator = iter(batches(uri_of([worker], scaled), route, timeout=0.5))
    next(iterator)
    worker.kill()
    message = f"no answer from {worker.address}"
    with pytest.raises(error_by_route(ConnectionError, route), match=message):
        rest(iterator)


@cases("route", "data port", "graph", slow=["stream"])
def test_a_missing_data_file_is_an_error_and_not_a_short_epoch(write, root, worker, route):
    name = write(numbered(30), max_rows_per_file=10)
    rows = by_route(lancefeed.Feed(f"{worker.url}/{name}").select(["id"]).batch(5), route)
    next((root / name / "data").iterdir()).unlink()
    with pytest.raises(
        error_by_route(FileNotFoundError, route), match="a file is missing"
    ) as caught:
        list(rows)
    assert str(root).lstrip("/") not in str(caught.value)


@cases("route", "data port", slow=TRANSPORTS)
def test_a_cleaned_up_version_is_an_error(write, root, worker, route):
    name = write(numbered(30))
    rows = by_route(lancefeed.Feed(f"{worker.url}/{name}").select(["id"]), route)
    replaced = lance.write_dataset(numbered(3), root / name, mode="overwrite")
    replaced.cleanup_old_versions(retain_versions=1)
    with pytest.raises(error_by_route(FileNotFoundError, route), match="cleaned up"):
        list(rows)
    with pytest.raises(FileNotFoundError, match="version 1, which was cleaned up"):
        lancefeed.Feed(f"{worker.url}/{name}", version=1)


def test_a_worker_with_other_data_under_the_name_is_an_error(start_worker, tmp_path):
    for folder in "ab":
        lance.write_dataset(numbered(30), tmp_path / folder / "data")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    first, other, copy = (start_worker(root=tmp_path / folder) for folder in ("a", "b", "copy"))
    mirrored = lancefeed.Feed(uri_of([first, copy], "data")).batch(30)
    assert ids(mirrored) == ids(mirrored) == [list(range(30))]
    with pytest.raises(FileNotFoundError, match="not the data that was pinned"):
        lancefeed.Feed(uri_of([first, other], "data")).filter("id > 0")


@cases("route", "data port", slow=["stream"])
def test_a_paused_trainer_holds_nothing_on_the_worker(start_worker, scaled, route):
    worker = start_worker()
    feed = lancefeed.Feed(uri_of([worker], scaled)).shuffle(seed=1, exact=True).batch(2000)
    old, iterator = {*threading.enumerate()}, iter(by_route(feed, route))
    found = rest(iterator, 3)
    wait_until(lambda: not any(t.name == "lancefeed-fetch" for t in {*threading.enumerate()} - old))
    wait_until(lambda: worker.metric("open_streams") + worker.metric("reserved_bytes") == 0)
    assert 0 < worker.metric("sent_rows_total") < 100_000
    assert found + rest(iterator) == rest(feed.epoch(0))
