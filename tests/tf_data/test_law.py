"""A chain of tf.data's own calls means what it means on `from_tensor_slices`."""

import lance
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lancefeed
from support.lazy import tf
from support.tables import numbered
from support.tensors import elements, ids
from support.tiers import mainly_stream, sized

calls = st.one_of(
    st.tuples(st.just("batch"), st.integers(1, 9), st.booleans()),
    st.tuples(st.just("take"), st.integers(-1, 30)),
    st.tuples(st.just("skip"), st.integers(0, 12)),
    st.integers(1, 4).flatmap(
        lambda n: st.tuples(st.just("shard"), st.just(n), st.integers(0, n - 1))
    ),
    st.tuples(st.just("repeat"), st.none() | st.integers(0, 3)),
    st.just(("filter", lambda element: tf.size(element["id"]) > 0)),
)


def reference(path):
    table = lance.dataset(path).to_table()
    lists = table["tokens"].combine_chunks()
    tokens = tf.RaggedTensor.from_row_lengths(
        lists.flatten().to_numpy(), lists.value_lengths().to_numpy().astype("int64")
    )
    text = tf.constant(table["text"].to_pylist(), tf.string)
    columns = {"id": table["id"].to_numpy(), "text": text, "tokens": tokens}
    return tf.data.Dataset.from_tensor_slices(columns)


def outcome(dataset):
    try:
        return elements(tf.data.Dataset.take(dataset, 60))
    except tf.errors.InvalidArgumentError as error:  # batching batches of unequal size
        return "different shapes" in error.message or error


@pytest.fixture(scope="module")
def tables(write, root):
    uneven = write(numbered(17))
    for start, rows in [(17, 1), (18, 6), (24, 13)]:
        lance.write_dataset(numbered(rows, start), root / uneven, mode="append")
    lance.dataset(root / uneven).delete("id % 5 = 2 OR id = 36")
    emptied = write(numbered(5))
    lance.dataset(root / emptied).delete("true")
    return [uneven, uneven, uneven, write(numbered(8)), write(numbered(0)), emptied]


@settings(max_examples=sized(6, long=50))
@given(data=st.data(), chain=st.lists(calls, max_size=5))
def test_random_chains_match_from_tensor_slices(data, chain, tables, root, open_dataset):
    name = data.draw(st.sampled_from(tables))
    ours, stock = open_dataset(name), reference(root / name)
    for method, *arguments in chain:
        ours, stock = getattr(ours, method)(*arguments), getattr(stock, method)(*arguments)
    assert ours.element_spec == stock.element_spec
    assert ours.cardinality() == stock.cardinality()
    assert ours.prefetch(1).cardinality() == stock.cardinality()
    assert outcome(ours) == outcome(stock)


def test_pushed_calls_keep_the_class_and_others_fall_to_tf_data(feed):
    dataset = feed(numbered(10))
    pushed = dataset.shard(2, 0).repeat(2).batch_size(3).skip(1).take(2)
    assert isinstance(pushed, lancefeed.LanceDataset) and isinstance(pushed, tf.data.Dataset)
    assert ids(pushed) == [[6, 8, 0], [2, 4, 6]]
    assert ids(dataset.filter(lambda row: row["id"] % 4 == 0)) == [0, 4, 8]
    assert ids(dataset.batch(2, True).batch(2, True)) == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]
    assert ids(dataset.skip(-1)) == []
    assert ids(dataset.take(dataset.cardinality() // 5)) == [0, 1]


@mainly_stream
def test_it_works_wherever_a_dataset_does(feed):
    dataset = feed(numbered(6)).select(["id"]).batch(2)

    @tf.function
    def total(batches, skipped):
        result = tf.constant(0, tf.int64)
        for batch in batches:
            result += tf.reduce_sum(batch["id"])
        for batch in dataset.skip(skipped):
            result += 100 * tf.reduce_sum(batch["id"])
        for batch in dataset.take(1):
            result += 10_000 * tf.reduce_sum(batch["id"])
        return result

    assert total(dataset, tf.constant(2, tf.int64)) == 10_915
    zipped = tf.data.Dataset.zip(dataset, dataset.skip(1)).prefetch(1)
    assert elements(zipped)[1] == ({"id": [2, 3]}, {"id": [4, 5]})
    mixed = tf.data.Dataset.range(2).interleave(lambda _: dataset, cycle_length=2)
    assert ids(mixed) == [[0, 1], [0, 1], [2, 3], [2, 3], [4, 5], [4, 5]]
    assert next(dataset.as_numpy_iterator())["id"].tolist() == [0, 1]
