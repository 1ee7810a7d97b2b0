"""A small table that is read again and again comes from the worker's memory."""

import shutil
from types import SimpleNamespace

import lance
import numpy as np
import psutil
import pyarrow as pa
import pytest

import lancefeed
from lancefeed_server.request.admission import Budget
from lancefeed_server.rows.resident import SCANNED, Residents
from support.processes import wait_until
from support.tables import embeddings

ROWS = 18_000  # about 19 MB, so two epochs pass the least that must have been read


@pytest.fixture(scope="module")
def table():
    words = pa.array([None if row % 7 == 0 else f"word {row}" for row in range(ROWS)])
    lists = pa.array([[row] * (row % 4) for row in range(ROWS)])
    return embeddings(ROWS).append_column("word", words).append_column("items", lists)


@pytest.fixture
def reading(table, tmp_path, start_worker):
    """Starts a worker. The function that it gives checks an epoch, and says if storage was read."""

    def start(*flags):
        for name in ("first", "second"):
            lance.write_dataset(table, tmp_path / name, max_rows_per_file=5000)
        worker = start_worker(*flags, root=tmp_path)
        process = psutil.Process(worker.process.pid)

        def epoch(number, name="first"):
            before = process.io_counters().read_chars
            feed = lancefeed.Feed(f"{worker.url}/{name}").shuffle().batch(100).epoch(number)
            found = feed.to_arrow().read_all()
            assert np.array_equal(np.sort(found["id"]), np.arange(ROWS))
            assert all(
                found[name].equals(table[name].take(found["id"])) for name in table.schema.names
            )
            return process.io_counters().read_chars - before > table.nbytes / 2

        return epoch

    return start


def test_later_epochs_leave_storage_alone_until_the_table_is_deleted(reading, tmp_path):
    epoch = reading()
    assert [epoch(number) for number in range(5)] == [True, True, True, False, False]
    shutil.rmtree(tmp_path / "first/data")

    def is_refused():
        try:
            return epoch(5) and False
        except FileNotFoundError:
            return True

    wait_until(is_refused)


def test_tables_together_keep_to_an_eighth_of_the_memory(reading):
    epoch = reading("--memory-mib", "256")
    assert [epoch(number) for number in range(4)][-1] is False
    assert all(epoch(number, "second") for number in range(4))
    assert not epoch(4)


def test_a_table_that_is_still_loading_keeps_others_out(table):
    residents, batch = Residents(Budget(256 << 20)), table.combine_chunks().to_batches()[0]

    def rows(key, meanwhile):
        def read(_):
            meanwhile()
            return [batch]

        plan = SimpleNamespace(sizes=SimpleNamespace(is_uneven=False))
        made = SimpleNamespace(key=key, count=ROWS, plan=plan, read=read)
        residents.note(made, batch), residents.note(made, batch)
        return made

    second = rows("second", lambda: None)
    assert residents.find(rows("first", lambda: residents.find(second, SCANNED)), SCANNED)
    assert [entry.key for entry in residents.held.entries] == ["first"]
