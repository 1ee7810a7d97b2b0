"""Later epochs come from the worker's memory, which all its processes share."""

import shutil

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.processes import wait_until

ROWS = 60_000


@pytest.fixture(scope="module")
def table():
    words = pa.array([None if row % 7 == 0 else f"word {row}" for row in range(ROWS)])
    lists = pa.array([np.arange(row, row + row % 90, dtype=np.int32) for row in range(ROWS)])
    return pa.table({"id": range(ROWS), "word": words, "items": lists})


@pytest.fixture
def reading(table, tmp_path, start_worker):
    """Starts a worker. `epoch` checks one, and tells how much of the table's files it read."""

    def start(*flags):
        lance.write_dataset(table, tmp_path / "rows", max_rows_per_file=20_000)
        stored = sum(file.stat().st_size for file in tmp_path.glob("rows/data/*"))
        worker = start_worker(*flags, root=tmp_path)
        feed = lancefeed.Feed(f"{worker.url}/rows").shuffle().batch(100)

        def epoch(number):
            before = worker.metric("storage_bytes_total")
            found = feed.epoch(number).to_arrow().read_all()
            assert np.array_equal(np.sort(found["id"]), np.arange(ROWS))
            assert found.equals(table.take(found["id"]))
            lancefeed.Feed(f"{worker.url}/rows")  # A plan brings the metrics up to date.
            return (worker.metric("storage_bytes_total") - before) / stored

        return worker, epoch

    return start


def test_the_second_epoch_leaves_storage_alone_until_the_table_is_deleted(reading, tmp_path):
    worker, epoch = reading()
    assert epoch(0) > 0.5 and epoch(1) < 0.01 < worker.metric("tables_hit_bytes_total")
    shutil.rmtree(tmp_path / "rows/data")

    def is_refused():
        try:
            return epoch(5) and False
        except FileNotFoundError:
            return True

    wait_until(is_refused)


def test_a_table_that_does_not_fit_keeps_the_part_that_does(reading):
    worker, epoch = reading("--tables-mib", 6)
    first, hits = epoch(0), worker.metric("tables_hit_bytes_total")
    assert 0.2 < epoch(1) < 0.9 * first
    assert (
        4 << 20
        < worker.metric("tables_hit_bytes_total") - hits
        <= worker.metric("cache_bytes", cache="tables")
        <= 6 << 20
    )
