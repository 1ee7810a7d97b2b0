"""A state gives all that follows it, or is refused with the difference named."""

import json
import shutil

import lance
import pytest

import lancefeed
from support.arrays import elements, ids
from support.tables import numbered


def chain(dataset, filter="id % 7 > 0", seed=3, batch=8):
    return dataset.filter(filter).shuffle(seed=seed).batch(batch).repeat(2)


@pytest.fixture(scope="module")
def name(write):
    return write(numbered(30), max_rows_per_file=11)


def test_a_state_from_every_step_gives_all_that_follows(name, open_feed):
    dataset = chain(open_feed(name))
    expected = elements(chain(open_feed(name)))
    for step in range(len(expected) + 1):
        state = json.loads(json.dumps(dataset.state(step)))
        assert elements(dataset.resume(state)) == expected[step:]


def test_a_resumed_dataset_gives_states_that_the_original_takes(name, open_feed):
    dataset = chain(open_feed(name)).shard(2, 1).take(3).epoch(0)
    state = dataset.resume(dataset.state(1)).state(1)
    assert state == dataset.state(2) and ids(dataset.resume(state)) == ids(dataset)[2:]


def test_four_hosts_resume_on_two_after_the_dataset_has_changed(write, root, open_feed):
    name = write(numbered(60), max_rows_per_file=11)
    before = chain(open_feed(name))
    expected, state = ids(before)[5:], before.split(4, 3).state(5)
    stored = lance.write_dataset(numbered(9, 60), root / name, mode="append")
    stored.delete("id < 20")
    stored.optimize.compact_files()
    after = chain(open_feed(name))
    hosts = [ids(after.split(2, 0).resume(state)), ids(after.resume(state).split(2, 1))]
    assert [first + second for first, second in zip(*hosts, strict=True)] == expected


def test_skipping_far_reads_only_where_it_lands(large, open_feed, worker):
    far = open_feed(large).batch(1000).repeat().skip(200 * 10**9 + 7).take(1)
    before = worker.metric("storage_bytes_total")
    assert ids(far) == [list(range(7000, 8000))]
    far.explain()  # a plan brings the metrics up to date
    assert worker.metric("storage_bytes_total") - before < 3 << 20


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (lambda d: chain(d, filter="id > 0"), "filter: .*id % 7 > 0.* there, .*id > 0.* here"),
        (lambda d: chain(d, seed=4), "seed: 3 there, 4 here"),
        (lambda d: chain(d, batch=4), "batch size: 8 there, 4 here"),
        (lambda d: d.filter("id % 7 > 0").batch(8), "chain of calls"),
    ],
)
def test_a_state_from_another_order_is_refused_by_name(name, root, other, difference):
    dataset = lancefeed.Feed(root / name)
    with pytest.raises(ValueError, match=f"from another {difference}"):
        other(dataset).resume(chain(dataset).state(2))


def test_a_state_from_a_recreated_dataset_is_refused(write, root, open_feed):
    name = write(numbered(30))
    state = chain(open_feed(name)).state(1)
    shutil.rmtree(root / name)
    lance.write_dataset(numbered(30), root / name)
    with pytest.raises(ValueError, match="another snapshot.*re-created"):
        chain(open_feed(name)).resume(state)


def test_a_state_that_is_damaged_or_newer_is_refused(name, root):
    dataset = chain(lancefeed.Feed(root / name))
    state = dataset.state(1)
    for broken, message in [
        ({**state, "format": 99}, "upgrade lancefeed"),
        ({**state, "step": "1"}, "'step' is missing or damaged"),
        ({**state, "stages": [1, 2, 3]}, "'stages' is missing or damaged"),
        ({**state, "step": 99}, "step 99"),
        (json.dumps(state), "json.loads"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataset.resume(broken)
    with pytest.raises(ValueError, match="after repeat"):
        dataset.state(9)
