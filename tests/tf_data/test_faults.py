"""Workers fail in mid-epoch, and the batches stay those of an undisturbed run."""

import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import lance
import pytest
import tensorflow as tf

import lancefeed
from lancefeed._reader import fleet
from support.processes import free_port, python, uri_of, wait_until
from support.proxy import CuttingProxy
from support.scale import scale_down
from support.tables import embeddings, numbered
from support.tensors import ids


def batches(uri, epochs=2, **options):
    """Epochs of the default shuffle, which are more than is read ahead."""
    dataset = lancefeed.from_lance(uri, **options).shuffle(seed=1).batch(2000).repeat(epochs)
    return dataset.map(lambda batch: tf.stack([batch["id"][0], batch["id"][-1], checksum(batch)]))


def checksum(batch):
    return tf.reduce_sum(tf.cast(tf.bitcast(batch["x"][:, -1], tf.int32), tf.int64) * batch["id"])


def busiest(workers):
    return max(workers, key=lambda worker: worker.metric("sent_rows_total"))


def rest(iterator, steps=None):
    return [step.numpy().tolist() for _, step in zip(range(steps or 10**9), iterator, strict=False)]


@pytest.fixture(scope="module")
def undisturbed(medium, root):
    with pytest.MonkeyPatch.context() as patch:
        scale_down(patch.setattr)
        return rest(batches(root / medium))


def test_reads_are_spread_over_all_workers(start_worker, scaled, transport):
    workers = [start_worker(), start_worker()]
    dataset = lancefeed.from_lance(uri_of(workers, scaled), transport=transport)
    assert len(ids(dataset.shuffle(seed=1, exact=True).batch(2000))) == 100
    rows = [worker.metric("sent_rows_total") for worker in workers]
    assert min(rows) > 50_000 and sum(rows) == 200_000


def test_a_killed_worker_changes_nothing(start_worker, scaled, undisturbed, transport):
    workers = [start_worker(), start_worker()]
    iterator = iter(batches(uri_of(workers, scaled), transport=transport))
    found = rest(iterator, 3)
    busiest(workers).kill()
    assert found + rest(iterator) == undisturbed


def test_a_frozen_worker_changes_nothing(start_worker, scaled, undisturbed, transport):
    workers = [start_worker(), start_worker()]
    iterator = iter(batches(uri_of(workers, scaled), transport=transport))
    found = rest(iterator, 3)
    busiest(workers).signal(signal.SIGSTOP)
    assert found + rest(iterator) == undisturbed


def test_a_drained_worker_changes_nothing(start_worker, scaled, undisturbed):
    workers = [start_worker(), start_worker()]
    iterator = iter(batches(uri_of(workers, scaled)))
    found = rest(iterator, 3)
    workers[0].signal(signal.SIGTERM)
    found += rest(iterator, 10)
    assert workers[0].process.wait() == 0
    assert found + rest(iterator) == undisturbed


def test_the_only_worker_can_start_late_and_restart(start_worker, scaled, undisturbed, transport):
    port = free_port()
    with ThreadPoolExecutor() as pool:
        late = pool.submit(start_worker, port=port)
        iterator = iter(batches(f"grpc://127.0.0.1:{port}/{scaled}", transport=transport))
        found = rest(iterator, 3)
        late.result().kill()
        pool.submit(start_worker, port=port)
        assert found + rest(iterator) == undisturbed


def test_connections_cut_inside_a_batch_change_nothing(
    start_worker, scaled, undisturbed, transport
):
    proxy = CuttingProxy(start_worker().port, cut_after=320_000, cuts=4)
    assert rest(batches(f"grpc://{proxy.address}/{scaled}", transport=transport)) == undisturbed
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
    iterator = iter(batches(f"grpc://workers.test:{first.port}/{scaled}", 6))
    found = rest(iterator, 3)
    hosts.append("127.0.0.2")
    found += rest(iterator, 340)
    assert second.metric("sent_rows_total") > 0
    hosts.remove("127.0.0.1")
    first.kill()
    assert found + rest(iterator) == rest(batches(root / scaled, 6))


def test_a_wrong_address_is_named_after_a_warning(caplog):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(ConnectionError, match=f"no answer from {address}"):
        lancefeed.from_lance(f"grpc://{address}/name", timeout=0.3)
    assert f"retrying {address}" in caplog.text


def test_with_every_worker_gone_the_error_names_them(start_worker, scaled, transport):
    worker = start_worker()
    iterator = iter(batches(uri_of([worker], scaled), transport=transport, timeout=0.5))
    next(iterator)
    worker.kill()
    with pytest.raises(tf.errors.OpError, match=f"no answer from {worker.address}"):
        rest(iterator)


@pytest.mark.both_transports
def test_a_missing_data_file_is_an_error_and_not_a_short_epoch(write, root, open_dataset):
    name = write(numbered(30), max_rows_per_file=10)
    dataset = open_dataset(name).select(["id"]).batch(5)
    next((root / name / "data").iterdir()).unlink()
    with pytest.raises(tf.errors.OpError, match="a file is missing") as caught:
        ids(dataset)
    assert str(root).lstrip("/") not in caught.value.message


@pytest.mark.both_transports
def test_a_cleaned_up_version_is_an_error(write, root, open_dataset):
    name = write(numbered(30))
    dataset = open_dataset(name).select(["id"])
    lance.write_dataset(numbered(3), root / name, mode="overwrite").cleanup_old_versions(
        retain_versions=1
    )
    with pytest.raises(tf.errors.OpError, match="cleaned up"):
        ids(dataset)
    with pytest.raises(FileNotFoundError, match="version 1, which was cleaned up"):
        open_dataset(name, version=1)


def test_a_worker_with_other_data_under_the_name_is_an_error(start_worker, tmp_path):
    for folder in "ab":
        lance.write_dataset(numbered(30), tmp_path / folder / "data")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    first, other, copy = (start_worker(root=tmp_path / folder) for folder in ("a", "b", "copy"))
    mirrored = lancefeed.from_lance(uri_of([first, copy], "data")).batch(30)
    assert ids(mirrored) == ids(mirrored) == [list(range(30))]
    with pytest.raises(FileNotFoundError, match="not the data that was pinned"):
        lancefeed.from_lance(uri_of([first, other], "data")).filter("id > 0")


def test_a_paused_trainer_holds_nothing_on_the_worker(start_worker, scaled):
    worker = start_worker()
    dataset = lancefeed.from_lance(uri_of([worker], scaled)).shuffle(seed=1, exact=True).batch(2000)
    old, iterator = {*threading.enumerate()}, iter(dataset)
    found = [next(iterator)["id"].numpy().tolist() for _ in range(3)]
    wait_until(lambda: not any(t.name == "lancefeed-fetch" for t in {*threading.enumerate()} - old))
    wait_until(lambda: worker.metric("open_streams") + worker.metric("reserved_bytes") == 0)
    assert 0 < worker.metric("sent_rows_total") < 100_000
    assert found + ids(iterator) == ids(dataset.epoch(0))


STALLED = """
    import sys, lancefeed
    dataset = lancefeed.from_lance(sys.argv[1], timeout=1000).batch(1000).repeat()
    iterator = iter(dataset)
    next(iterator)
    print("reading", flush=True)
    sys.stdin.readline()
    if sys.argv[2] == "wait":
        for _ in iterator:
            pass
"""


@pytest.mark.parametrize("ending", ["wait", "exit"])
def test_ctrl_c_and_exit_do_not_wait_for_the_timeout(start_worker, write, ending):
    worker = start_worker()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    uri = uri_of([worker], write(embeddings(1000)))
    trainer = python(STALLED, uri, ending, framework="tensorflow", **pipes)
    try:
        assert trainer.stdout.readline() == "reading\n"
        worker.kill()
        print(file=trainer.stdin, flush=True)
        if ending == "wait":
            assert any("retrying" in line for line in trainer.stderr)
            time.sleep(2)  # it uses up what it had read ahead
            trainer.send_signal(signal.SIGINT)
        errors = trainer.communicate(timeout=60)[1]
    finally:
        trainer.kill()
    assert ("KeyboardInterrupt" in errors) == (trainer.returncode != 0) == (ending == "wait")


# Ctrl-C comes from the trainer's own threads, right after one of their waits for the worker.
PRESSING = """
    import os, signal, sys, lancefeed
    from lancefeed._reader.read_ahead import Reader

    dataset = lancefeed.from_lance(sys.argv[1], timeout=1000).batch(100).epoch(0)
    list(dataset)
    print("reading", flush=True)
    sys.stdin.readline()
    original, presses = getattr(Reader, sys.argv[2]), []

    def pressing(*arguments):
        result = original(*arguments)
        if presses and result is not False:
            os.kill(os.getpid(), presses.pop())
        return result

    setattr(Reader, sys.argv[2], pressing)
    iterators = [iter(dataset), iter(dataset)]
    for iterator in iterators:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
        try:
            presses.append(signal.SIGINT)
            next(iterator)
        except BaseException as error:
            assert "KeyboardInterrupt" in repr([error, error.__context__]) and not presses
    print("stopped twice", flush=True)
    for iterator in iterators:
        assert [batch["id"].numpy()[0] for batch in iterator] == list(range(0, 1000, 100))
"""


@pytest.mark.parametrize("moment", ["check", "is_stuck"], ids=["between polls", "on deferring"])
def test_no_ctrl_c_is_missed_and_none_loses_a_step(start_worker, write, moment):
    worker = start_worker()
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    uri = uri_of([worker], write(embeddings(1000)))
    trainer = python(PRESSING, uri, moment, framework="tensorflow", **pipes)
    patience = threading.Timer(60, trainer.kill)
    try:
        assert trainer.stdout.readline() == "reading\n"
        worker.kill()
        patience.start()
        print(file=trainer.stdin, flush=True)
        assert trainer.stdout.readline() == "stopped twice\n"
        start_worker(port=worker.port)
        assert trainer.wait(60) == 0
    finally:
        patience.cancel()
        trainer.kill()
