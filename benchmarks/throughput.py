"""Rows per second beside tf.data service, and in other forms beside other peers."""

import tempfile
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

import lancefeed
from benchmarks import earlier, peers, servers
from benchmarks.timing import MEASURED_SECONDS, WARM_UP_SECONDS, Drain, Rate, interleaved, looping
from benchmarks.workloads import FILES, Workload

_SLOW_PEER_BATCHES = 10
_RAY_SETTINGS = [("pyarrow", 128), ("pyarrow", 32), ("numpy", 32)]  # batches, and blocks' MiB


def _compared(
    workload: Workload, folder: Path, contenders: dict, others: dict, repeats: int
) -> dict:
    """A contender is a function from a number of epochs to a dataset, and the server it uses."""
    expected = peers.checksum(contenders["ordered"][0](1))
    assert expected[0] == workload.rows
    for name, (make, _) in contenders.items():
        assert name == "ordered" or peers.checksum(make(1)) == expected, f"{name} gave other rows"
    runs = {name: Drain(make(None), server) for name, (make, server) in contenders.items()}
    rates = interleaved(runs | others, repeats)
    return {"row_bytes": workload.row_bytes(folder)} | {n: asdict(r) for n, r in rates.items()}


def measure(workload: Workload, folder: Path, repeats: int) -> dict:
    batch = workload.batch
    with (
        servers.worker(folder, *servers.UNKEPT) as worker,
        servers.worker(folder, *servers.UNKEPT, data_port=False) as plain,
        servers.helper("data_service") as service,
        earlier.release(folder) as before,
    ):
        rows, by_grpc = (
            lancefeed.from_lance(f"grpc://{each.address}/{workload.name}")
            for each in (worker, plain)
        )
        examples = peers.best_records(workload, folder, service)
        batches = peers.best_records(workload, folder, service, is_prebatched=True)

        def served(records, shuffle=False):
            return lambda epochs: records.served(records.local(batch, shuffle, epochs), service)

        contenders = {
            "shuffled": (rows.shuffle().batch(batch).repeat, worker),
            "service shuffled": (served(examples, shuffle=True), service),
            "grpc shuffled": (by_grpc.shuffle().batch(batch).repeat, plain),
            "ordered": (rows.batch(batch).repeat, worker),
            "service": (served(examples), service),
            "grpc": (by_grpc.batch(batch).repeat, plain),
            "prebatched": (served(batches), service),
        }
        return _compared(
            workload, folder, contenders, {"earlier": before(workload.name, batch)}, repeats
        )


def kept(workload: Workload, folder: Path, repeats: int) -> dict:
    """Shuffled epochs of a table that the worker keeps, beside the service's `cache()`."""
    batch = workload.batch

    def feed(worker: servers.Server) -> lancefeed.Feed:
        return lancefeed.Feed(f"grpc://{worker.address}/{workload.name}").shuffle().batch(batch)

    def to_numpy(worker: servers.Server):
        return looping(feed(worker).repeat, lambda rows: len(rows["id"]), worker)

    def one_epoch(worker: servers.Server) -> Rate:
        started = time.perf_counter()
        return Rate(sum(len(each["id"]) for each in feed(worker)) / (time.perf_counter() - started))

    def first_epoch(*flags: object) -> Rate:
        with servers.worker(folder, *flags) as new_worker:
            return one_epoch(new_worker)

    firsts = {"first": first_epoch, "first unkept": partial(first_epoch, *servers.UNKEPT)}
    rates = interleaved(firsts, repeats)
    with (
        servers.worker(folder) as worker,
        servers.worker(folder, *servers.UNKEPT) as unkept,
        tempfile.TemporaryDirectory(dir=folder) as cache,
        servers.worker(folder, "--cache-dir", cache) as caching,
        servers.helper("data_service") as service,
        earlier.release(folder) as before,
    ):
        for each in (worker, caching):
            one_epoch(each)
        records = peers.best_records(workload, folder, service)
        rows = workload.rows // FILES
        ways = [Drain(way, service, rows) for way in peers.cached(workload, folder, service)]
        runs = {
            "kept": Drain(feed(worker).to_tf().repeat(), worker),
            "service shuffled": Drain(records.served(records.local(batch, True), service), service),
            "service cache": max(ways, key=lambda way: way().rows_per_second),
            "earlier": before(workload.name, batch),
            "kept numpy": to_numpy(worker),
            "disk numpy": to_numpy(caching),
            "unkept numpy": to_numpy(unkept),
            "unkept": Drain(feed(unkept).to_tf().repeat(), unkept),
        }
        rates |= interleaved(runs, repeats)
    return {name: asdict(rate) for name, rate in rates.items()}


def beside_ray(workload: Workload, folder: Path, repeats: int) -> dict:
    """lancefeed shuffles, whether Ray Data does or not."""
    with (
        servers.worker(folder, *servers.UNKEPT) as worker,
        servers.peer(".venv", "ray_data") as ray,
    ):

        def by_ray(buffer: int | None, settings: tuple) -> Rate:
            seconds = WARM_UP_SECONDS, 2 * MEASURED_SECONDS  # its blocks come in bursts
            path = workload.lance_path(folder)
            return Rate(ray("rate", path, workload.batch, buffer, *settings, *seconds))

        by_ray(None, _RAY_SETTINGS[0])  # which starts its processes
        feed = lancefeed.Feed(f"grpc://{worker.address}/{workload.name}").shuffle()
        runs = {"numpy": looping(feed.batch(workload.batch).repeat, lambda b: len(b["id"]), worker)}
        chosen = []
        for name, buffer in [("ray", peers.SHUFFLE_BUFFER_ROWS), ("ray ordered", None)]:
            speeds = {each: by_ray(buffer, each).rows_per_second for each in _RAY_SETTINGS}
            best = max(speeds, key=speeds.get)
            runs[name] = partial(by_ray, buffer, best)
            chosen.append(f"{name}: {best[0]} batches, blocks of {best[1]} MiB")
        rates = {name: asdict(rate) for name, rate in interleaved(runs, repeats).items()}
    return rates | {"settings": chosen}


def forms(workload: Workload, folder: Path, repeats: int) -> dict:
    batch = workload.batch
    with (
        servers.worker(folder, *servers.UNKEPT) as worker,
        servers.helper("data_service") as service,
        servers.helper("bare_stream") as bare,
    ):
        uri = f"grpc://{worker.address}/{workload.name}"
        rows = lancefeed.from_lance(uri)
        remote = peers.best_records(workload, folder, service)
        local = peers.best_records(workload, folder, None)

        def one_by_one(dataset):
            mapped = dataset.map(lambda row: {**row, "label": row["label"] + 1 - 1})
            return mapped.ragged_batch(batch) if workload.name == "tokens" else mapped.batch(batch)

        def served(size, then=lambda dataset: dataset):
            return lambda epochs: remote.served(then(remote.local(size, False, epochs)), service)

        contenders = {
            "ordered": (rows.batch(batch).repeat, worker),
            "graph": (lancefeed.from_lance(uri, transport="graph").batch(batch).repeat, worker),
            "embedded": (
                lancefeed.from_lance(workload.lance_path(folder)).batch(batch).repeat,
                None,
            ),
            "tfrecord": (lambda epochs: local.local(batch, epochs=epochs), None),
            "batch 32": (rows.batch(32).repeat, worker),
            "service batch 32": (served(32), service),
        }
        slow = peers.lance_tensorflow(workload, folder)
        heads = [dataset.take(_SLOW_PEER_BATCHES) for dataset in (slow, rows.batch(batch))]
        assert peers.checksum(heads[0]) == peers.checksum(heads[1])
        # These are the pipelines above with a map, and an epoch of narrow rows takes them minutes.
        # The peer's rows are parsed in batches and mapped on its worker: its fastest way.
        mapped_there = served(batch, then=lambda dataset: one_by_one(dataset.unbatch()))
        others = {
            "rows": Drain(one_by_one(rows.repeat()), worker),
            "service rows": Drain(mapped_there(None), service),
            "lance-tensorflow": Drain(slow.repeat()),
            "bare scan": peers.bare_scan(workload, folder),
            "bare stream": peers.bare_stream(bare, workload.row_bytes(folder)),
        }
        return _compared(workload, folder, contenders, others, repeats)
