"""The worker keeps to the rule in docs/reference/workers.md, whatever the rows are like."""

import gc
import os

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.storage.root import Root
from lancefeed_server.storage.sizes import Sizes
from lancefeed_wire.v1 import lancefeed_pb2 as pb
from support.tables import numbered, pinned, read_ids, select

RULE_MIB = 256 + 768  # the budget, and what Python, Lance and the allocator take


@pytest.mark.parametrize(
    ("file_format", "as_lists"), [("2.0", False), ("2.2", False), ("2.2", True)]
)
def test_scans_are_cut_where_the_bytes_are(write, local, root, file_format, as_lists):
    rows = [os.urandom(100) for _ in range(9000)]
    rows[5000:5012] = [os.urandom(8_000_000) for _ in range(12)]
    values = [np.frombuffer(row, np.int32) for row in rows] if as_lists else rows
    name = write(pa.table({"id": range(len(rows)), "x": values}), data_storage_version=file_format)
    lance.dataset(root / name).delete("id < 1000")
    sizes = Sizes(local.catalog.snapshot(pb.Query(dataset=name))[0], ["x"])
    sizes.survey([0])
    parts = sizes.cut(np.arange(len(rows) - 1000))
    assert max(sum(len(rows[1000 + offset]) for offset in part) for part in parts) < 70e6
    assert read_ids(local, name, "x IS NOT NULL AND id % 1000 = 5", select("id")) == [
        *range(1005, 9000, 1000)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [os.urandom, bytes],
    ids=["random", "compressible"],
)
def test_a_few_huge_neighbours(start_worker, tmp_path, make):
    small, huge = [make(1000) for _ in range(10_000)], [make(25_000_000 + i) for i in range(16)]
    rows = pa.array(small + huge + small, pa.large_binary())
    lance.write_dataset(pa.table({"id": range(len(rows)), "x": rows}), tmp_path / "rows")
    worker = start_worker("--memory-mib", 256, root=tmp_path)
    feed = lancefeed.Feed(f"{worker.url}/rows")
    for chain in (feed, feed.shuffle()):
        found = {i: len(x) for b in chain.batch(8) for i, x in zip(b["id"], b["x"], strict=True)}
        assert [found[i] for i in range(len(rows))] == list(map(len, small + huge + small))
    assert worker.peak_mib < RULE_MIB


@pytest.mark.slow
def test_a_filter_on_a_wide_column(start_worker, tmp_path):
    images = pa.array([os.urandom(100_000) for _ in range(6000)])
    lance.write_dataset(pa.table({"image": images}), tmp_path / "rows")
    worker = start_worker("--memory-mib", 256, root=tmp_path)
    assert lancefeed.Feed(f"{worker.url}/rows").filter("image IS NOT NULL").num_rows == 6000
    assert worker.peak_mib < 600  # less than the column


def test_only_a_few_stalled_streams_hold_large_messages(large, root):
    worker = Worker(Root(str(root)), memory_bytes=4 << 30)
    query, plan = pinned(worker.plan, large)
    order = Order(plan.rows, (Batch(100),)).to_proto()
    request = pb.ReadRequest(query=query, order=order, stop_step=120)
    streams = [worker.read(request) for _ in range(19)]
    assert [next(each).nbytes > 4 << 20 for each in streams[:18]] == [True] * 16 + [False] * 2
    streams[0].close()
    assert next(streams[18]).nbytes > 4 << 20


def test_a_stream_that_is_given_up_frees_its_rows_without_a_collection(large, root):
    worker = Worker(Root(str(root)))
    query, plan = pinned(worker.plan, large)
    order = Order(plan.rows, (Batch(100),)).to_proto()
    stream = worker.read(pb.ReadRequest(query=query, order=order, stop_step=2000))
    assert len(next(stream))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        stream.close()
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, pa.RecordBatch)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_hundred_snapshots_stay_open_and_memory_bounds_them(tmp_path):
    for number in range(100):
        lance.write_dataset(numbered(3), tmp_path / str(number))
    roomy, tight = Worker(Root(str(tmp_path))), Worker(Root(str(tmp_path)), cache_bytes=8 << 20)
    queries = [pinned(roomy.plan, str(number))[0] for number in range(100)]
    first = [roomy.catalog.snapshot(query)[0] for query in queries]
    assert all(roomy.catalog.snapshot(q)[0] is s for q, s in zip(queries, first, strict=True))
    assert all(read_ids(tight, str(number)) == [0, 1, 2] for number in range(100))
    assert 2 << 20 < tight.catalog.nbytes <= 4 << 20 < roomy.catalog.nbytes


def test_a_filter_over_many_fragments_gives_their_rows(write, local, monkeypatch):
    monkeypatch.setattr("lancefeed_server.storage.selection._ROWS_PER_SCAN", 100)
    name = write(numbered(1000), max_rows_per_file=70)
    assert read_ids(local, name, "text LIKE '%7'") == np.arange(7, 1000, 10).tolist()


@pytest.mark.parametrize(("size", "is_doubtful"), [(10, False), (2000, True)])
def test_a_dictionary_of_large_values_is_scanned_a_few_rows_at_a_time(
    write, local, size, is_doubtful
):
    words = [os.urandom(size).hex() for _ in range(3)]
    filler = [os.urandom(300) for _ in range(1200)]  # since a small file is not surveyed
    name = write(pa.table({"x": words * 400, "filler": filler}))
    sizes = Sizes(local.catalog.snapshot(pb.Query(dataset=name))[0], ["x"])
    sizes.survey([0])
    assert (sizes.batch_rows([0], 1000) < 1000) == is_doubtful
