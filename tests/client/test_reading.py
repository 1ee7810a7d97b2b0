"""Opening a table, and reading it as it is stored."""

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import elements, flat, ids
from support.mistakes import MISTAKES
from support.tables import embeddings, numbered


def test_filters_are_anded_and_batches_are_exact_across_fragments(feed):
    dataset = feed(numbered(100), max_rows_per_file=7).filter("id % 2 = 0").batch(8)
    dataset = dataset.filter("id < 20 OR id > 70")
    rows = [i for i in range(0, 100, 2) if i < 20 or i > 70]
    assert (len(dataset), dataset.num_rows) == (3, 24)
    assert ids(dataset) == [rows[:8], rows[8:16], rows[16:]]


def test_select_takes_names_paths_and_expressions(feed):
    table = pa.table({"id": [1, 2], "my col": [3, 4], "meta": [{"n": 5}, {"n": 6}]})
    dataset = feed(table)
    assert elements(dataset.select(["meta.n", "my col"]).batch(2)) == [
        {"meta.n": [5, 6], "my col": [3, 4]}
    ]
    made = dataset.select({"id": "id * 10", "sum": "`my col` + meta.n"}).filter("id > 10")
    assert made.schema.names == ["id", "sum"]
    assert elements(made) == [{"id": 20, "sum": 10}]


def test_the_version_is_pinned_at_the_call(write, root, open_feed):
    name = write(numbered(4))
    dataset = open_feed(name, columns=["id"], batch_size=2)
    iterator = iter(dataset)
    next(iterator)
    lance.write_dataset(numbered(4, 4), root / name, mode="append").tags.create("both", 2)
    lance.dataset(root / name).delete("id = 3")
    assert ids(iterator) == [[2, 3]] and ids(dataset.filter("id > 0")) == [[1, 2], [3]]
    found = [open_feed(name, version=version) for version in (1, "both", None)]
    assert [(each.version, each.num_rows) for each in found] == [(1, 4), (2, 8), (3, 7)]


def test_a_path_needs_no_server_and_gives_the_same_batches(write, root, worker):
    name = write(numbered(50), max_rows_per_file=9)
    uris = [f"{worker.url}/{name}", root / name, f"{root / name}/", (root / name).as_uri()]
    chains = [lancefeed.Feed(u, filter="id % 3 > 0").shuffle(seed=1).batch(8) for u in uris]
    expected = elements(chains[0])
    assert all(elements(chain) == expected for chain in chains[1:])
    assert len({chain.fingerprint for chain in chains}) == 1


def test_a_batch_larger_than_the_table_is_the_table(feed):
    assert ids(feed(embeddings(5)).batch(4_000_000)) == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compression_sends_fewer_bytes_and_the_same_rows(write, worker, compression):
    uri = f"{worker.url}/{write(pa.table({'id': [7] * 100_000}))}"
    before = worker.metric("sent_bytes_total")
    assert flat(ids(lancefeed.Feed(uri, compression=compression).batch(30_000))) == [7] * 100_000
    assert worker.metric("sent_bytes_total") - before < 80_000


def test_explain_shows_what_was_pushed_down_and_the_index(write, root, open_feed):
    name = write(numbered(100))
    lance.dataset(root / name).create_scalar_index("id", "BTREE")
    text = open_feed(name).filter("id < 10").shuffle(seed=3).batch(4).take(2).explain()
    for part in [
        "filter id < 10",
        "seed 3",
        "batch 4",
        "take 2",
        "used: id_idx",
        "ScalarIndexQuery",
    ]:
        assert part in text
    assert str(root).lstrip("/") not in text


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_wrong_dataset_or_version_is_not_found(start_worker, tmp_path, is_remote):
    lance.write_dataset(numbered(3), tmp_path / "reviews.lance").tags.create("stable", 1)
    base = start_worker(root=tmp_path).url if is_remote else tmp_path
    for name, version, message in [
        ("reveiws", None, "did you mean '.*reviews'"),
        ("reviews", 9, "no version 9; the latest is 1"),
        ("reviews", "stabel", "no tag 'stabel': did you mean 'stable'"),
    ]:
        with pytest.raises(FileNotFoundError, match=message):
            lancefeed.Feed(f"{base}/{name}", version=version)


def test_a_batch_past_the_byte_limit_is_refused_before_any_read(large, open_feed):
    with pytest.raises(ValueError, match="limit is 1,024 MiB"):
        iter(open_feed(large).repeat().batch(2_000_000))


def test_an_expression_that_fails_on_a_row_is_a_plain_error(feed):
    dataset = feed(numbered(10)).select({"id": "id", "y": "10 / (id - 4)"})
    assert len(ids(dataset.filter("id != 4"))) == 9
    with pytest.raises(ValueError, match="Divide by zero"):
        ids(dataset)


def test_a_batch_of_64_mib_arrives_whole(feed):
    table = embeddings(66_000)
    first, rest = feed(table).batch(65_536)
    found = np.concatenate([first["x"], rest["x"]])
    assert np.array_equal(found.ravel(), table["x"].chunk(0).values.to_numpy())


def test_a_row_of_9_mib_arrives_whole(feed):
    rows = [b"small", np.random.default_rng(0).bytes(9 << 20), b""]
    assert elements(feed(pa.table({"data": rows})).batch(2)) == [
        {"data": rows[:2]},
        {"data": [b""]},
    ]


def test_two_iterators_over_one_feed_do_not_disturb_each_other(scaled, open_feed):
    batches = open_feed(scaled).batch(5000)
    ahead, behind = iter(batches), iter(batches)
    assert [next(ahead)["id"][0] for _ in range(10)] == list(range(0, 50_000, 5000))
    pairs = [(a["id"][0], b["id"][0]) for a, b in zip(ahead, behind, strict=False)]
    assert pairs == [(row + 50_000, row) for row in range(0, 150_000, 5000)]


@pytest.fixture(scope="module")
def small(feed):
    return feed(numbered(10))


@pytest.mark.parametrize(("call", "message"), MISTAKES)
def test_a_mistake_raises_at_its_call(small, call, message):
    with pytest.raises(ValueError, match=message):
        call(small)
