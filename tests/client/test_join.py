"""`join`: its keys, its refusals and its versions. test_model.py has it on tables that change."""

import io
import json

import lance
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import lancefeed
from support.arrays import elements, flat, ids


@pytest.fixture
def table(tmp_path):
    def write(name, mode="overwrite", **columns):
        lance.write_dataset(pa.table(columns), tmp_path / name, mode=mode, max_rows_per_file=3)
        return lancefeed.Feed(tmp_path / name)

    return write


def column(feed, name):
    return feed.head(100)[name].to_pylist()


@pytest.mark.parametrize(
    ("ours", "theirs", "found"),
    [
        (pa.array([7, -1, None], pa.int8()), pa.array([(1 << 64) - 1, 7], pa.uint64()), 1),
        (pa.array([7, (1 << 64) - 1, 0], pa.uint64()), pa.array([-1, 7, None, None]), 1),
        (pa.array(["é", "", None]).dictionary_encode(), pa.array(["é"], pa.large_string()), 0),
        (pa.array([b"ab", b"ac", None], pa.binary(2)), pa.array(["", "a", "ab", "abc"]), 2),
    ],
)
def test_keys_of_any_width_match_by_their_value(table, ours, theirs, found):
    other = table("other", key=theirs, place=range(len(theirs)))
    joined = table("own", key=ours).join(other, "key", missing="null")
    assert column(joined, "place") == [found, None, None]
    assert elements(joined.fill_null({"place": 9}).select("place").batch(3)) == [
        {"place": [found, 9, 9]}
    ]


def test_many_keys_of_all_lengths_find_their_own_rows(write, root):
    rng = np.random.default_rng(0)
    names = pa.array([f"{'x' * (n % 40)}{n}" for n in range(70_000)])
    other = write(pa.table({"name": names, "number": np.arange(70_000) << 33}))
    wanted = rng.integers(0, 70_000, 90_000)
    own = lancefeed.Feed(root / write(pa.table({"id": wanted, "name": names.take(wanted)})))
    numbered = lancefeed.Feed(root / other).select({"number": "number", "again": "number"})
    for batch in own.join(root / other, "name").join(numbered, "number").shuffle().batch(30_000):
        assert (batch["again"] == batch["id"] << 33).all()


def test_a_list_of_keys_gives_lists(table):
    other = table("other", key=[1, 2], vector=pa.array([[1, 1], [2, 2]], pa.list_(pa.int8(), 2)))
    own = table("own", key=[[2, 2, 1], [], None, [3, 1, None]])
    assert column(own.join(other, "key", missing="null"), "vector") == [
        [[2, 2], [2, 2], [1, 1]],
        [],
        None,
        [None, [1, 1], None],
    ]
    dropped = own.join(other, "key", missing="drop")
    assert column(dropped.select("key"), "key") == [[2, 2, 1], [], None, [1]]
    padded = (
        own.filter("key IS NOT NULL").join(other, "key", missing="drop").pad({"vector": 3}).batch(3)
    )
    assert elements(padded)[0]["vector"][2] == [[1, 1], [0, 0], [0, 0]]
    with pytest.raises(ValueError, match="'key' is 3 at _rowid"):
        own.join(other, "key")
    pairs = table("pairs", key=pa.array([[2, 1], [1, 1]], pa.list_(pa.int32(), 2)))
    assert next(iter(pairs.join(other, "key").batch(2)))["vector"].shape == (2, 2, 2)


def test_mistakes_are_refused_with_the_value_and_the_remedy(table, feed):
    own, items = table("own", key=["a", "b", None], x=[1, 2, 3]), table("items", key=["a"], y=[1])
    joined = own.join(items, "key", missing="null")
    for call, message in [
        (lambda: own.join(table("t", key=["b", "a", "b"]), "key"), "has 'b' twice.*_rowid 0, 2"),
        (lambda: own.join(items, "key"), "'key' is 'b' at _rowid 1 .* missing=.drop."),
        (lambda: own.filter("x != 2").join(items, "key"), "'key' is null at _rowid 2"),
        (lambda: own.join(table("t", key=["a"], x=[1]), "key"), "both .* 'x'. Pass prefix="),
        (lambda: own.join(items, "x", right_on="key"), "int64 where .* string: .*CAST"),
        (lambda: own.join(items.select("y"), "key"), "Select its key too"),
        (lambda: own.join(items, "key", missing="left"), "missing is 'raise'"),
        (lambda: own.join(items.shuffle(), "key"), "on the result"),
        (lambda: own.join(feed(pa.table({"key": ["a"]})), "key"), "must serve both tables"),
        (lambda: own.take(1).join(items, "key", missing="drop"), "put join.. before them"),
        (lambda: own.select("key").join(own, "key", missing="null").filter("x > 1"), "the worker"),
        (lambda: joined.select({"x": "y"}).filter("x > 0"), "filter the other table"),
        (lambda: joined.batch(2, bucket_by="y"), "'y' is made on the worker"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_later_filter_reaches_storage_and_joined_images_are_decoded(table, tmp_path):
    files = [io.BytesIO() for _ in range(3)]
    for grey, file in enumerate(files):
        Image.new("L", (4, 4), grey).save(file, "PNG")
    photos = table("photos", key=[2, 1, 0], image=[file.getvalue() for file in files])
    table("own", id=range(6), key=[0, 1, 2] * 2)
    lance.dataset(tmp_path / "own").create_scalar_index("id", "BTREE")
    joined = lancefeed.Feed(tmp_path / "own").join(photos, "key").decode_image("image", 1)
    kept = joined.select({"n": "id", "image": "image"}).filter("n >= 4")
    assert [row["image"][0, 0, 0] for row in kept] == [1, 0] and "used: id_idx" in kept.explain()


def test_both_versions_are_in_the_state_the_fingerprint_and_the_cache(
    table, tmp_path, start_worker, caplog
):
    def chain(**version):
        other = lancefeed.Feed(f"{worker.url}/items", **version)
        return lancefeed.Feed(f"{worker.url}/own").join(other, "id").transform("same").shuffle()

    flags = "--transforms", "support.functions", "--cache-dir", tmp_path / "cache"
    worker = start_worker(*flags, root=tmp_path)
    table("own", id=range(4)), table("items", id=range(4), y=[1] * 4)
    first = chain().epoch(0)
    order, state = ids(first), json.loads(json.dumps(first.state(1)))
    table("items", id=range(4), y=[2] * 4)
    assert chain().fingerprint != first.fingerprint == chain(version=1).fingerprint
    assert column(chain().resume(state), "y") == [1] * 3 and "items stays at" in caplog.text
    followed = chain().resume(state, follow=True)
    assert column(followed, "y") == [2] * 3 and column(followed, "id") == order[1:]
    with pytest.raises(ValueError, match="version of 'items': 1 there, 2 here"):
        chain(version=2).resume(state)


def test_storage_is_asked_once_for_a_piece_and_then_not_at_all(write, root, monkeypatch):
    keys = np.random.default_rng(0).integers(0, 5000, 60_000)
    other = write(pa.table({"key": range(5000), "y": range(5000)}))
    joined = lancefeed.Feed(root / write(pa.table({"key": keys}))).join(root / other, "key")
    batches, scans, scanner = iter(joined.batch(16).repeat(2)), [], lance.LanceDataset.scanner

    def counted(dataset, *arguments, **options):
        scans.append(dataset.uri)
        return scanner(dataset, *arguments, **options)

    monkeypatch.setattr(lance.LanceDataset, "scanner", counted)
    assert flat(batch["y"] for batch in batches) == [*keys, *keys]
    assert sum(uri.endswith(other) for uri in scans) < 10
