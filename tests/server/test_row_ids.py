"""Ids that are worked out from manifests and deletion files are the ones that Lance gives."""

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed

ROWS = 24_000


def changed(path, is_stable):
    """Few deletions are kept as a column, and many as a bitmap."""
    table = pa.table({"id": range(ROWS), "x": range(ROWS)})
    dataset = lance.write_dataset(
        table, path, max_rows_per_file=8000, enable_stable_row_ids=is_stable
    )
    dataset.delete("id IN (0, 1, 77, 7999) OR (id > 8000 AND id < 16000 AND id % 9 > 0)")
    dataset.update({"x": "-x"}, "id % 1000 = 3")
    assert {file.suffix for file in path.glob("_deletions/*")} == {".arrow", ".bin"}
    return dataset


@pytest.mark.parametrize("is_stable", [True, False])
@pytest.mark.parametrize("then", ["nothing", "a branch", "a clone", "compaction"])
def test_shuffled_parts_of_a_changed_table(tmp_path, is_stable, then):
    dataset, uri = changed(tmp_path / "rows", is_stable), tmp_path / "rows"
    if then == "a branch":
        dataset, uri = dataset.create_branch("side"), uri / "tree/side"
    elif then == "a clone":
        dataset = dataset.shallow_clone(uri := tmp_path / "clone", dataset.version)
    elif then == "compaction":
        dataset.optimize.compact_files()
    dataset.delete("id % 500 = 499 AND id >= 16000")
    stored = dataset.to_table(with_row_id=True)
    places = lancefeed.Feed(uri, columns="id").shuffle().epoch(0).to_arrow().read_all()["id"]
    expected = stored.take(np.argsort(stored["id"])[np.sort(stored["id"]).searchsorted(places)])
    part = lancefeed.Feed(uri).shuffle().shard(3, 0).batch(ROWS).epoch(0)
    assert part.to_arrow().read_all().to_pydict() == expected[::3].drop("_rowid").to_pydict()
    assert part.origins(0)["_rowid"].to_pylist() == expected[::3]["_rowid"].to_pylist()
