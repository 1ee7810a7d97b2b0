"""What a Feed gives, with no framework."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lancefeed
from support.arrays import elements, ids
from support.column_cases import CASES, table_of
from support.processes import run_fresh, run_program
from support.routes import worker_flags
from support.tables import embeddings, numbered
from support.tiers import cases, sized


@pytest.fixture(scope="module")
def rows(feed):
    return feed(numbered(37), max_rows_per_file=10)


def test_a_batch_is_a_dict_of_arrays_that_can_be_written_to(rows):
    batch = next(iter(rows.batch(3)))
    assert batch["id"].dtype == np.int64 and batch["text"].dtype == object
    assert batch["text"].tolist() == [b"row 0", b"row 1", b"row 2"]
    tokens = batch["tokens"]
    assert isinstance(tokens, lancefeed.Ragged) and tokens.to_list() == [[], [1], [2, 2]]
    assert (tokens.values.tolist(), tokens.row_splits.tolist()) == ([1, 2, 2], [0, 0, 1, 3])
    assert tokens[-1].tolist() == [2, 2] and tokens[1:].to_list() == [[1], [2, 2]]
    batch["id"] += 1
    tokens.values[:] = 0
    assert elements(rows.take(3))[2] == {"id": 2, "text": b"row 2", "tokens": [2, 2]}


calls = st.one_of(
    st.tuples(st.just("take"), st.integers(-1, 30)),
    st.tuples(st.just("skip"), st.integers(0, 12)),
    st.tuples(st.just("shard"), st.integers(2, 4), st.integers(0, 1)),
    st.tuples(st.just("repeat"), st.integers(0, 3)),
)


@settings(max_examples=60)
@given(st.lists(calls, max_size=3), st.integers(1, 9), st.booleans(), st.lists(calls, max_size=3))
def test_random_chains_act_as_they_do_on_lists(rows, before, size, drop, after):
    model = {
        "take": lambda items, n: items if n < 0 else items[:n],
        "skip": lambda items, n: items[n:],
        "shard": lambda items, n, index: items[index::n],
        "repeat": lambda items, n: items * n,
        "batch": lambda items, n, drop: [
            items[i : i + n] for i in range(0, len(items) - (n - 1) * drop, n)
        ],
    }
    expected = list(range(37))
    for method, *arguments in [*before, ("batch", size, drop), *after]:
        rows, expected = getattr(rows, method)(*arguments), model[method](expected, *arguments)
    assert ids(rows) == expected and len(rows) == len(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.batch(2).batch(2), r"call batch\(\) once"),
        (lambda f: f.batch(2).shuffle(100), "shuffles whole batches"),
        (lambda f: f.filter(lambda row: True), "a string of Lance SQL"),
        (lambda f: f.take(-2), "at least -1"),
        (lambda f: f.epoch(-1), "at least 0"),
        (lambda f: f.repeat().skip(-1), "never end"),
        (lambda f: iter(f.to_sparse("tokens")), r"to_tf\(\)"),
        (lambda f: f.pad({"tokens": 4}).to_arrow(), "as they are stored"),
    ],
)
def test_what_only_tf_data_can_do_is_refused(rows, call, message):
    with pytest.raises(ValueError, match=message):
        call(rows)


def test_a_yield_fn_gets_arrays(rows):
    pairs = rows.as_supervised("tokens", "id", yield_fn=lambda x, y: [np.diff(x.row_splits), y * 2])
    assert elements(pairs.batch(3).take(1)) == [([0, 1, 2], [0, 2, 4])]


def test_to_arrow_gives_a_record_batch_for_each_batch(rows, feed):
    chain = rows.shuffle(seed=1).batch(8).epoch(2)
    assert [batch["id"].to_pylist() for batch in chain.to_arrow()] == ids(chain)
    assert rows.to_arrow().read_all() == numbered(37)
    typed = feed(table_of(["fixed_tensor", "dictionary"])).to_arrow().read_all()
    assert isinstance(typed.schema.types[0], pa.FixedShapeTensorType)
    assert typed["dictionary"].to_pylist() == CASES["dictionary"].array.to_pylist()


def test_a_feed_pickles_as_a_recipe(rows, tmp_path):
    chain = rows.filter("id > 3").shuffle(seed=2).pad({"tokens": 3}).batch(4).epoch(1).split(2, 1)
    running = iter(chain)
    next(running)
    (tmp_path / "feed").write_bytes(pickle.dumps(chain))
    assert run_fresh("client/unpickle", tmp_path / "feed").strip() == str(ids(chain))
    assert ids(copy.deepcopy(chain)) == ids(chain)


def test_a_pickle_has_no_secret_unless_it_is_for_a_child_process(
    start_worker, write, store, monkeypatch
):
    uri = f"{start_worker(env={'LANCEFEED_TOKEN': 's3cret'}).url}/{write(numbered(2))}"
    served = lancefeed.Feed(uri, token="s3cret")
    stored = lancefeed.Feed("s3://bucket/sets/déjà/rows", storage_options=store.options).take(2)
    pickles = list(map(pickle.dumps, (served, stored)))
    assert not any(
        word in each for word in (b"s3cret", b"secret", b"access_key") for each in pickles
    )
    assert all(ids(pickle.loads(ForkingPickler.dumps(each))) == [0, 1] for each in (served, stored))
    with pytest.raises(PermissionError, match="set LANCEFEED_TOKEN"):
        ids(pickle.loads(pickles[0]))
    monkeypatch.setenv("LANCEFEED_TOKEN", "s3cret")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, store.env[name])
    assert all(ids(pickle.loads(each)) == [0, 1] for each in pickles)


@cases("route", "data port", "grpc", slow=["embedded"])
def test_children_forked_during_a_read_can_read(write, start_worker, root, route):
    base = root if route == "embedded" else start_worker(*worker_flags(route)).url
    uri, children = f"{base}/{write(embeddings(20_000))}", sized(2, long=4)
    assert run_fresh("client/fork_during_read", uri, children).split() == ["0"] * 3 * children


@pytest.mark.parametrize("reads", [False, True])
def test_other_grpc_code_works_in_a_forked_child(worker, write, reads):
    uris = [f"{worker.url}/{write(numbered(3))}"] * reads
    assert run_fresh("client/fork_and_check_health", worker.address, *uris) == "0\n"


@pytest.mark.parametrize("kept", [slice(None), slice(None, None, -1), slice(2, None), slice(9)])
def test_most_of_a_wide_tables_columns_come_in_the_order_asked(feed, kept):
    table = pa.table({f"c{index}": np.arange(50) * 100 + index for index in range(100)})
    names = table.schema.names[kept]
    rows = feed(table).select(names).shuffle().batch(20).to_arrow().read_all()
    assert rows.sort_by(names[0]).equals(table.select(names))


def test_a_child_waits_for_no_cached_property_that_another_thread_was_working_out(write, worker):
    assert (
        run_program("client/fork_with_locked_properties", f"{worker.url}/{write(numbered(9))}")
        == "0\n"
    )


def test_a_child_reads_on_in_a_mix_whose_fetches_held_every_turn(write, worker):
    assert (
        run_program("client/fork_with_busy_mix", f"{worker.url}/{write(embeddings(20_000))}")
        == "0\n"
    )
