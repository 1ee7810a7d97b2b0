"""Values that are read past Lance are the ones that Lance gives."""

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileWriter
from lance.fragment import DataFile

import lancefeed
from lancefeed_server.storage import long_values, plan
from support.tables import embeddings, read_ids
from support.tiers import cases

ROWS = 150
PLAIN = {"lance-encoding:compression": "none"}


def long_rows(rows=ROWS, start=0, kind=None, metadata=None, sizes=(20_000, 50_000)):
    rng = np.random.default_rng(start)
    # Half of each is zeros, so that it really is compressed.
    files = [rng.bytes(size) + bytes(size) for size in rng.integers(*sizes, rows).tolist()]
    files[rows // 2] = b""
    vectors = pa.FixedSizeListArray.from_arrays(rng.random(rows * 600).astype(np.float16), 600)
    fields = [("id", pa.int64()), pa.field("file", kind or pa.binary(), metadata=metadata)]
    columns = [np.arange(start, start + rows), files, vectors]
    return pa.table(columns, pa.schema([*fields, ("vector", vectors.type)]))


@pytest.fixture
def scanned(monkeypatch):
    """The names of the columns that Lance has been asked for."""
    names, scan = set(), plan.scan

    def spy(snapshot, projection, *rest):
        names.update(projection)
        return scan(snapshot, projection, *rest)

    monkeypatch.setattr(plan, "scan", spy)
    monkeypatch.setattr(long_values, "_INDEX_SLAB_ROWS", 16)
    monkeypatch.setattr(long_values, "_MAX_BATCH_BYTES", 1 << 20)
    return names


def check(uri, dataset):
    stored = dataset.to_table().sort_by("id")
    rows = lancefeed.Feed(uri)
    chains = [
        (rows, 1),
        (rows.shuffle().batch(7), 1),
        (rows.filter("id % 3 = 1").resample("2").shuffle().batch(16), 2),
    ]
    for feed, copies in chains:
        found = feed.epoch(0).to_arrow().read_all()
        ids = stored["id"].to_numpy()
        assert sorted(found["id"].to_pylist()) == sorted(
            [*ids[(ids % 3 == 1) | (copies == 1)]] * copies
        )
        assert found.equals(stored.take(ids.searchsorted(found["id"])))


@pytest.mark.parametrize("version", ["2.1", "2.2"])
@pytest.mark.parametrize("metadata", [None, PLAIN], ids=["zstd", "plain"])
@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()], ids=str)
def test_the_usual_layouts_need_no_scan(tmp_path, scanned, version, metadata, kind):
    table = long_rows(kind=kind, metadata=metadata)
    options = {"data_storage_version": version, "max_rows_per_file": 50}
    check(tmp_path, lance.write_dataset(table, tmp_path, **options))
    assert "id" in scanned and not scanned & {"file", "vector"}


def test_a_file_of_several_pages(tmp_path, scanned):
    parts = long_rows(600).to_batches(20)
    dataset = lance.write_dataset(pa.Table.from_batches(parts), tmp_path)
    (file,) = tmp_path.glob("data/*")
    assert len(lance.file.LanceFileReader(str(file)).metadata().columns[1].pages) > 2
    check(tmp_path, dataset)
    assert not scanned & {"file", "vector"}


@cases("is_stable", True, slow=[False])
def test_after_every_kind_of_edit(tmp_path, scanned, is_stable):
    uri, options = tmp_path / "rows", {"max_rows_per_file": 40, "enable_stable_row_ids": is_stable}
    dataset = lance.write_dataset(long_rows(), uri, **options)
    other = long_rows(ROWS + 20, 1000).set_column(0, "id", [np.arange(ROWS + 20)])
    edits = [
        lambda: dataset.delete("id % 11 = 3 OR id BETWEEN 40 AND 79"),
        lambda: dataset.update({"id": "id + 10000"}, "id % 9 = 4"),
        lambda: dataset.insert(long_rows(20, ROWS)),
        lambda: (
            dataset.merge_insert("id").when_matched_update_all().execute(other[5:30].drop("file"))
        ),
        lambda: dataset.alter_columns({"path": "vector", "data_type": pa.list_(pa.float32(), 600)}),
        lambda: dataset.alter_columns({"path": "file", "name": "renamed"}),
        lambda: dataset.optimize.compact_files(),
    ]
    for edit in edits:
        edit()
        check(uri, dataset)
    scanned.clear()
    check(uri / "tree/side", dataset.create_branch("side"))
    check(tmp_path / "clone", dataset.shallow_clone(tmp_path / "clone", dataset.version))
    assert not scanned & {"renamed", "vector"}


def test_an_overlay_wins(tmp_path, monkeypatch):
    monkeypatch.setenv("LANCE_ENABLE_UNSTABLE_DATA_OVERLAY_FILES", "1")
    dataset = lance.write_dataset(long_rows(), tmp_path)
    new = long_rows(2, 999).select(["vector"])
    with LanceFileWriter(str(tmp_path / "data/new.lance"), version="2.2") as writer:
        writer.write_batch(new)
    change = lance.LanceOperation
    overlay = change.DataOverlayFile(DataFile.create(dataset, "new.lance"), [4, 10])
    dataset = lance.LanceDataset.commit(
        dataset, change.DataOverlay([change.DataOverlayGroup(0, [overlay])]), dataset.version
    )
    assert dataset.take([10])["vector"][0] == new["vector"][1]
    check(tmp_path, dataset)


@pytest.mark.parametrize("case", ["2.0", "2.3", "nulls", "short ones", "one row"])
def test_other_layouts_are_left_to_lance(tmp_path, scanned, case):
    version = {"data_storage_version": case} if "." in case else {}
    dataset = lance.write_dataset(long_rows(), tmp_path, **version)
    more = long_rows(1 if case == "one row" else 9, ROWS, sizes=(1, 9000))
    if case == "nulls":
        more = more.take([0, None, 2]).set_column(0, "id", [np.arange(3) + ROWS])
    dataset.insert(more)
    check(tmp_path, dataset)
    assert "file" in scanned


def test_it_may_be_the_only_column_or_stand_beside_a_constant(tmp_path, scanned):
    table = lance.write_dataset(long_rows(), tmp_path).to_table()
    rows = lancefeed.Feed(tmp_path)
    assert rows.select(["file"]).to_arrow().read_all().equals(table.select(["file"]))
    found = rows.select({"one": "1", "a": "vector", "b": "vector"}).to_arrow().read_all()
    assert found["a"] == found["b"] == table["vector"] and found["one"].to_pylist() == [1] * ROWS
    assert not scanned & {"file", "a", "b"}


def test_its_reads_count_as_traffic(write, local):
    name = write(table := long_rows(metadata=PLAIN))
    assert read_ids(local, name) == list(range(ROWS))
    requests, size = np.sum([each[1:] for each in local.catalog.storage_traffic([name])], 0)
    assert requests and table.nbytes <= size < 1.5 * table.nbytes


@pytest.mark.parametrize("damage", ["cut short", "zeros", "removed"])
def test_a_file_that_is_damaged_in_mid_run_gives_an_error_and_no_rows(write, root, local, damage):
    name = write(long_rows())
    assert read_ids(local, name) == list(range(ROWS))
    (file,) = (root / name).glob("data/*")
    data = file.read_bytes()
    if damage == "removed":
        file.unlink()
    else:
        half = len(data) // 2
        file.write_bytes(data[:half] if damage == "cut short" else bytes(half) + data[half:])
    with pytest.raises(OSError, match=f"^dataset '{name}' version 1: "):
        read_ids(local, name)


@pytest.mark.parametrize("stride", [1, 2, 5, 50])
def test_thousands_of_vectors_with_gaps_between_them(tmp_path, scanned, stride):
    table = embeddings(5000)
    lance.write_dataset(table, tmp_path)
    found = lancefeed.Feed(tmp_path, filter=f"id % {stride} = 0").shuffle().to_arrow().read_all()
    assert found.sort_by("id").equals(table.take(np.arange(0, 5000, stride))) and "x" not in scanned
