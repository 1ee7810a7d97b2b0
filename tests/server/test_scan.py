import os
from concurrent.futures import ThreadPoolExecutor

import lance
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stratified import Stratified
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.storage.root import Root
from lancefeed_server.storage.selection import Selection
from support.tables import embeddings, numbered, pinned, read_ids, read_rows


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"enable_stable_row_ids": True},
        {"data_storage_version": "0.1"},
        pytest.param({"data_storage_version": "2.0"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_rows_come_as_lance_gives_them_after_every_kind_of_edit(write, root, local, options):
    name = write(numbered(3000).drop_columns("tokens"), max_rows_per_file=700, **options)
    stored = lance.dataset(root / name)
    edits = [
        lambda: stored.create_scalar_index("id", "BTREE"),
        lambda: stored.delete("id % 11 = 3 OR id BETWEEN 700 AND 1399"),
        lambda: stored.update({"text": "'changed'"}, "id % 400 = 7"),
        lambda: stored.insert(numbered(50, 3000).drop_columns("tokens")),
        lambda: stored.add_columns({"twice": "id * 2"}),
        lambda: stored.optimize.compact_files(target_rows_per_fragment=1500),
    ]
    for edit in edits:
        edit()
        for sql in ["true", "id >= 650", "id % 200 = 7 OR id < 9"]:
            rows = stored.to_table(filter=sql, use_scalar_index=False).to_pylist()
            assert read_rows(local, name, sql) == rows
            stages = (Stratified(1, True, False, 400), Batch(16), Slice(0, 3, 20))
            order = Order(len(rows), stages)
            expected = [rows[rank] for rank in order.row_numbers(0, order.steps, 0)]
            assert read_rows(local, name, sql, stages=stages) == expected


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_one_percent_filter_reads_under_a_tenth_of_the_bytes(write, root, local, is_indexed):
    table = embeddings(20_000).append_column("bucket", pa.array(np.arange(20_000) % 100))
    name = write(table)
    if is_indexed:
        lance.dataset(root / name).create_scalar_index("bucket", "BTREE")
    assert read_ids(local, name, "bucket = 5") == list(range(5, 20_000, 100))
    read_bytes = sum(size for _, _, size in local.catalog.storage_traffic([name]))
    assert 200 * 1024 <= read_bytes < table.nbytes / 10


@given(st.sets(st.integers(0, 3_000_000), max_size=400), st.randoms())
def test_a_selection_maps_ranks_to_offsets(matches, random):
    offsets = np.array(sorted(matches), np.int64)
    selection = Selection([offsets[1::2], offsets[::2][::-1]])
    numbers = np.array(sorted(random.sample(range(len(offsets)), len(offsets) * 3 // 4)), np.int64)
    assert selection.rows == len(offsets)
    assert np.array_equal(selection.offsets(numbers), offsets[numbers])


def test_a_selection_takes_about_a_bit_a_row_or_less():
    rows = 5_000_000
    dense = Selection([np.arange(0, rows, 3)])
    assert np.array_equal(dense.offsets(np.arange(dense.rows)), np.arange(0, rows, 3))
    assert dense.nbytes < 1.03 * rows / 8
    assert Selection([np.arange(1000)]).nbytes < 2000


def test_hosts_that_ask_together_share_one_evaluation(large, local):
    with ThreadPoolExecutor(16) as pool:
        plans = list(pool.map(lambda _: pinned(local.plan, large, "id % 3 = 0")[1], range(16)))
    assert {plan.rows for plan in plans} == {66_667} and local.resources.results.evaluations == 1


def test_the_selection_cache_is_bounded_in_bytes(large, root):
    worker = Worker(Root(str(root)), cache_bytes=100_000)
    for remainder in range(8):
        assert pinned(worker.plan, large, f"id % 8 = {remainder}")[1].rows == 25_000
    assert 50_000 < worker.resources.results.kept.nbytes <= 100_000


def test_a_damaged_file_is_an_error_without_paths(write, root, local):
    name = write(numbered(100))
    (file,) = (root / name / "data").iterdir()
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(
        OSError, match=f"^dataset '{name}' version 1: the stored data cannot be read$"
    ):
        read_ids(local, name)


@pytest.mark.parametrize("fault", [None, KeyError("layout"), OSError("Generic S3 error")])
def test_a_survey_that_learns_nothing_costs_no_row(write, local, monkeypatch, fault):
    def survey(self, index):
        raise fault

    rows = pa.table({"id": range(600), "x": [os.urandom(1000) for _ in range(600)]})
    name = write(rows, data_storage_version="2.3")
    if fault:
        monkeypatch.setattr("lancefeed_server.storage.sizes.Sizes._survey", survey)
    assert read_ids(local, name, "x IS NOT NULL") == list(range(600))
