"""The store of decoded rows: its blocks, its files and its room."""

import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

from lancefeed_core.columns.schemas import Columns
from lancefeed_core.columns.taking import safe_to_take
from lancefeed_server import machine
from lancefeed_server.cache import gathering, shares
from lancefeed_server.cache.gathering import Gatherer
from lancefeed_server.cache.in_memory import MemoryStore
from lancefeed_server.cache.layout import Layout, can_hold
from lancefeed_server.cache.on_disk import DiskStore
from lancefeed_server.cache.table_file import Block, Damaged
from lancefeed_server.cache.writing import blocks_of
from support.column_cases import CASES, table_of
from support.processes import run_program

KIB = memoryview(bytes(1024 - 32))


def unkind_rows(rng):
    def maybe(value):
        return None if rng.random() < 0.05 else value

    def words():
        return maybe([maybe("é" * rng.integers(12)) for _ in range(rng.integers(4))])

    rows = [
        {"flag": maybe(bool(at % 3)), "words": words(), "bytes": rng.bytes(at % 30)}
        | {"record": maybe({"n": maybe(at), "inner": [words() for _ in range(at % 3)]})}
        for at in range(300)
    ]
    table = pa.Table.from_pylist(rows)
    pairs = pa.array([maybe([at, maybe(-at)]) for at in range(300)], pa.list_(pa.int16(), 2))
    maps = pa.array(
        [maybe([("k", at)] * (at % 2)) for at in range(300)], pa.map_(pa.string(), pa.int16())
    )
    return table.append_column("pair", pairs).append_column("map", maps)


@pytest.mark.parametrize("block_rows", [1, 4, 64])
def test_any_rows_of_any_type_come_back_in_any_order(block_rows, monkeypatch):
    rng, store = np.random.default_rng(block_rows), MemoryStore(1 << 30, None)
    monkeypatch.setattr(gathering, "MAX_BATCH_BYTES", 600)
    monkeypatch.setattr(gathering, "_WINDOW_BITS", 14)
    for name, table in {
        "cases": pa.concat_tables([table_of(CASES)] * 9),
        "unkind": unkind_rows(rng),
    }.items():
        batch = Columns.of(table.schema).to_wire(table.combine_chunks().to_batches()[0])[3:]
        batch = batch.select([each.name for each in batch.schema if can_hold(each.type)])
        assert batch.num_columns >= table.num_columns - 2
        layout, count = Layout.of(batch.schema, block_rows), -(-len(batch) // block_rows)
        file, half = store.table(name, count), count // 2
        store.put(file, blocks_of(layout, batch[half * block_rows :], [*range(half, count)]))
        if half:
            store.put(file, blocks_of(layout, batch[: half * block_rows], [*range(half)]))
        checked, rows = file.checked(), rng.integers(len(batch), size=200)
        gatherer = Gatherer(layout, checked.mapping.bytes, checked.flags)
        for is_shuffled in (False, True):
            cuts = [slice(0, 1), slice(1, 900)]
            starts = checked.starts[rows // block_rows]
            found = list(gatherer.batches(starts, rows % block_rows, cuts, is_shuffled))
            pa.Table.from_batches(found).validate(full=True)
            assert len(found) > 2
            for ours, theirs in zip(
                pa.concat_batches(found), safe_to_take(batch).take(rows), strict=True
            ):
                assert ours.equals(theirs) or ours.to_string(window=999) == theirs.to_string(
                    window=999
                )


def read_through(store, name, blocks=100):
    """Gives how many of a table's blocks are held after an epoch."""
    for number in range(blocks):
        table = store.table(name, blocks)
        if table.read(number) is None and store.make_room(table, 1024, blocks << 10) == 1024:
            store.put(table, [Block(number, KIB)])
    return sum(store.table(name, blocks).read(number) is not None for number in range(blocks))


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_tables_share_a_full_store_fairly_and_an_idle_one_gives_way(
    tmp_path, monkeypatch, is_on_disk
):
    store = DiskStore(tmp_path, 64 << 10) if is_on_disk else MemoryStore(64 << 10, tmp_path)
    assert [read_through(store, "a"), read_through(store, "peek", 2), read_through(store, "a")] == [
        64,
        0,
        64,
    ]
    for name in "bab":
        read_through(store, name)
    assert [read_through(store, name) for name in "abab"] == [31] * 4
    monkeypatch.setattr(shares.Entry, "is_idle", property(lambda self: self.inode != own))
    own = os.fstat(store.table("b", 100).file.fileno()).st_ino
    assert read_through(store, "b") >= 62


def test_processes_find_each_others_tables_in_memory_and_give_it_back(tmp_path, monkeypatch):
    first, second = (MemoryStore(1 << 20, tmp_path) for _ in range(2))
    assert read_through(first, "a") == 100 and second.table("a", 100).read(99) == KIB
    monkeypatch.setattr(machine.Memory, "now", lambda: machine.Memory(1 << 30, 200 << 20, True))
    assert read_through(second, "b") == 0 and second.table("a", 100).read(99) == KIB
    monkeypatch.setattr(machine.Memory, "now", lambda: machine.Memory(1 << 30, 100 << 20, True))
    second.tidy(), first.tidy()
    assert first.nbytes == 0 and not any(
        "lancefeed-a " in os.path.realpath(f"/proc/self/fd/{each}")
        for each in os.listdir("/proc/self/fd")
    )


def test_a_file_that_changes_after_its_check_is_checked_again(tmp_path):
    store = DiskStore(tmp_path, 1 << 20)
    read_through(store, "a", 9)
    table, (file,) = store.table("a", 9), tmp_path.rglob("*.rows")
    checked = table.checked()
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(Damaged):
        table.confirm(checked, checked.mapping)
    assert [table.read(number) for number in (7, 8)] == [KIB, None]
    assert (
        read_through(store, "a", 9) == 9
        and DiskStore(tmp_path, 1 << 20).table("a", 9).read(8) == KIB
    )


def test_a_file_that_is_cut_short_in_mid_read_ends_no_process(tmp_path):
    assert run_program("server/cut_short", tmp_path).split() == ["0", "Damaged", "None"]


def test_a_folder_that_was_deleted_comes_back(tmp_path):
    store = DiskStore(tmp_path / "cache", 1 << 20)
    read_through(store, "a")
    shutil.rmtree(tmp_path / "cache")
    store.tidy()
    assert (
        read_through(store, "a") == 100 and DiskStore(tmp_path / "cache", 1 << 20).nbytes > 99_000
    )
    assert DiskStore(tmp_path / "cache", 50_000).nbytes == 0


def test_a_full_disk_stops_no_start_and_leaves_no_wrong_block(tmp_path):
    assert run_program("server/full_disk", tmp_path).split() == ["1"]
    assert read_through(DiskStore(tmp_path, 64 << 20), "table", 5) == 5


@pytest.mark.parametrize("name", [None, "a", "../../kept"])
def test_a_wrong_ledger_is_counted_again_and_deletes_nothing_outside(tmp_path, name):
    (tmp_path / "kept.rows").touch()
    (tmp_path / "lancefeed-cache/tables/old").mkdir(parents=True)
    read_through(DiskStore(tmp_path, 20_000), "a", 9)
    wrong = json.dumps({name: {"held": 99_000, "used_at": 1e10}}) if name else ""
    (tmp_path / "lancefeed-cache/ledger").write_text(wrong)
    assert DiskStore(tmp_path, 20_000).nbytes == 9 << 10 and (tmp_path / "kept.rows").exists()
    assert not (tmp_path / "lancefeed-cache/tables").exists()
