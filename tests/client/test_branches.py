import lance
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import ids
from support.tables import numbered


@pytest.fixture(params=["worker", "path"])
def base(request, start_worker, tmp_path):
    return start_worker(root=tmp_path).url if request.param == "worker" else tmp_path


def test_the_same_files_under_other_names_are_another_snapshot(base, tmp_path):
    table = pa.table({"id": range(4), "a": [1, 1, 0, 0], "b": [0, 0, 1, 1]})
    stored = lance.write_dataset(table, tmp_path / "data.lance")
    stored.create_branch("team/side").alter_columns({"path": "b", "name": "label"})
    stored.alter_columns({"path": "a", "name": "label"})
    stored.tags.create("side-tip", ("team/side", 2))
    stored.tags.create("main-tip", 2)

    def labelled(name, version=None):
        return lancefeed.Feed(f"{base}/{name}", version=version).filter("label = 1")

    mains = [labelled("data"), labelled("data/tree/team/side", "main-tip")]
    sides = [labelled("data.lance/tree/team/side"), labelled("data", "side-tip")]
    assert list(map(ids, mains + sides)) == [[0, 1], [0, 1], [2, 3], [2, 3]]
    assert sides[1].schema.names == ["id", "a", "label"]
    assert mains[0].fingerprint == mains[1].fingerprint != sides[0].fingerprint
    assert ids(sides[0].resume(sides[1].state(1))) == [3]
    with pytest.raises(ValueError, match="another snapshot"):
        sides[0].resume(mains[0].state(1))
    new_keys = {"identity", "epoch", "pass"}
    released = {k: v for k, v in sides[0].state(1).items() if k not in new_keys} | {"format": 1}
    assert ids(sides[0].resume(released)) == [3]


def test_a_state_goes_back_to_its_version_of_the_branch(base, tmp_path):
    main = lance.write_dataset(numbered(3), tmp_path / "data")
    side = lance.write_dataset(numbered(2, 10), main.create_branch("side"), mode="append")
    main = lance.write_dataset(numbered(1, 3), tmp_path / "data", mode="append")
    main.tags.create("tip", ("side", 2))
    state = lancefeed.Feed(f"{base}/data", version="tip").state(2)
    lance.write_dataset(numbered(2, 20), side, mode="append")
    main.tags.update("tip", ("side", 3))
    moved = lancefeed.Feed(f"{base}/data", version="tip")
    assert moved.num_rows == 7 and ids(moved.resume(state)) == [2, 10, 11]
