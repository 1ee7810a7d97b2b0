"""Rows per second beside the peers, at the workload's batch size and in small batches."""

from dataclasses import asdict
from pathlib import Path

import lancefeed
from benchmarks import peers, servers
from benchmarks.timing import Drain, interleaved
from benchmarks.workloads import MAIN, Workload

_SLOW_PEER_BATCHES = 10


def measure(workload: Workload, folder: Path, repeats: int) -> dict:
    batch, row_bytes = workload.batch, workload.row_bytes(folder)
    with (
        servers.worker(folder) as worker,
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

        # Each is a function from a number of epochs to a dataset, and the server that it uses.
        def served(size, shuffle=False, then=lambda dataset: dataset):
            return lambda epochs: remote.served(then(remote.local(size, shuffle, epochs)), service)

        graph = lancefeed.from_lance(uri, transport="graph")
        contenders = {
            "ordered": (rows.batch(batch).repeat, worker),
            "service": (served(batch), service),
            "shuffled": (rows.shuffle().batch(batch).repeat, worker),
            "service shuffled": (served(batch, shuffle=True), service),
            "graph": (graph.batch(batch).repeat, worker),
            "embedded": (
                lancefeed.from_lance(workload.lance_path(folder)).batch(batch).repeat,
                None,
            ),
            "tfrecord": (lambda epochs: local.local(batch, epochs=epochs), None),
        }
        if workload.name in MAIN:
            # The peer's rows are parsed in batches and mapped on its worker: its fastest way.
            contenders |= {
                "batch 32": (rows.batch(32).repeat, worker),
                "service batch 32": (served(32), service),
                "rows": (lambda epochs: one_by_one(rows.repeat(epochs)), worker),
                "service rows": (served(batch, then=lambda d: one_by_one(d.unbatch())), service),
            }
        expected = peers.checksum(rows.batch(batch))
        assert expected[0] == workload.rows
        for name, (make, _) in contenders.items():
            assert peers.checksum(make(1)) == expected, f"{name} delivered other rows"
        runs = {name: Drain(make(None), server) for name, (make, server) in contenders.items()}
        if workload.name in MAIN:
            slow = peers.lance_tensorflow(workload, folder)
            heads = [dataset.take(_SLOW_PEER_BATCHES) for dataset in (slow, rows.batch(batch))]
            assert peers.checksum(heads[0]) == peers.checksum(heads[1])
            runs["lance-tensorflow"] = Drain(slow.repeat())
        runs["bare scan"] = peers.bare_scan(workload, folder)
        runs["bare stream"] = peers.bare_stream(bare, row_bytes)
        rates = interleaved(runs, repeats)
    settings = [remote.parallel_reads, remote.buffer_bytes, remote.compression]
    return {"row_bytes": row_bytes, "service settings": settings} | {
        name: asdict(rate) for name, rate in rates.items()
    }
