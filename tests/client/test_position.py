"""The epoch is stated, and states hold it."""

import json
from itertools import islice

import numpy as np
import pytest

import lancefeed
from lancefeed._integrations import private
from support.arrays import flat, ids
from support.interrupts import read_with_interrupts
from support.processes import REPOSITORY
from support.tables import numbered


@pytest.fixture(scope="module")
def uri(write, worker):
    return f"{worker.url}/{write(numbered(1000))}"


@pytest.fixture
def shuffled(uri):
    return lancefeed.Feed(uri, columns=["id"]).shuffle(seed=4)


@pytest.fixture(scope="module")
def epochs(uri):
    counted = lancefeed.Feed(uri, columns=["id"]).shuffle(seed=4).batch(100)
    found = [ids(counted) for _ in range(5)]
    assert len({str(epoch) for epoch in found}) == 5
    return found


def test_an_epoch_is_that_pass_and_that_cycle(shuffled, epochs):
    batches = shuffled.batch(100)
    third = batches.epoch(2)
    assert ids(third) == ids(third) == ids(shuffled.epoch(2).batch(100)) == epochs[2]
    for chain in (third.repeat(3), batches.repeat(3).epoch(2), third.repeat().take(30)):
        assert ids(chain) == flat(epochs[2:])
    assert ids(shuffled.repeat(2).batch(100).epoch(3)) == flat(epochs[3:])
    assert batches.fingerprint == batches.epoch(0).fingerprint != third.fingerprint


@pytest.mark.parametrize("cycles", [1, 2])
def test_an_iterators_state_is_exact_in_any_pass(shuffled, cycles):
    chain = shuffled.batch(250).repeat(cycles)
    ids(chain)
    iterator, states, found = iter(chain), [], []
    for _ in range(len(chain)):
        states.append(json.loads(json.dumps(iterator.state())))
        found.append(next(iterator)["id"].tolist())
    for step, state in enumerate([*states, iterator.state()]):
        assert ids(chain.resume(state)) == found[step:]


def test_only_a_states_own_epoch_starts_midway(shuffled, epochs):
    batches = shuffled.batch(100)
    resumed = batches.resume(batches.epoch(1).state(5))
    assert ids(resumed) == ids(resumed.epoch(1)) == epochs[1][5:]
    assert ids(resumed.split(1, 0).epoch(2)) == epochs[2]
    assert ids(resumed.resume(batches.epoch(3).state(2))) == epochs[3][2:]
    assert ids(batches.resume(None).epoch(0)) == epochs[0]


def peek_on_one_host(batches, stated):
    hosts = [batches.split(2, index) for index in range(2)]
    next(iter(hosts[0]))
    return len({row for host in hosts for row in flat(ids(stated(host, 0)))}) == 1000


def state_in_the_second_pass(batches, stated):
    second = [ids(stated(batches, epoch)) for epoch in range(2)][1]
    return ids(batches.resume(stated(batches, 1).state(5))) == second[5:]


def take_inside_the_loop(batches, stated):
    return len({str(ids(stated(batches.take(3), epoch))) for epoch in range(3)}) == 3


def split_inside_the_loop(batches, stated):
    return len({str(ids(stated(batches.split(2, 0), epoch))) for epoch in range(3)}) == 3


PROGRAMS = [peek_on_one_host, state_in_the_second_pass, take_inside_the_loop, split_inside_the_loop]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("stated", [lancefeed.Feed.epoch, lambda chain, epoch: chain])
def test_the_obvious_program_gets_the_right_rows(shuffled, program, stated):
    assert program(shuffled.batch(100), stated)


def test_a_state_is_of_the_pass_that_a_split_or_a_take_is_in(shuffled, epochs):
    batches = shuffled.batch(100)
    for epoch in range(3):
        assert ids(batches.resume(batches.state(0))) == epochs[epoch]
        for step, _ in enumerate(batches.split(2, 1), 1):
            if step == 4:
                assert ids(batches.resume(batches.state(step))) == epochs[epoch][4:]
                assert batches.origins(4)["_rowid"].to_pylist() == epochs[epoch][4]
    going = iter(batches.epoch(4).take(5))
    next(going)
    assert ids(batches.resume(batches.state(1))) == epochs[4][1:]


def test_a_pass_that_is_left_early_is_followed_by_the_next_epoch(shuffled, epochs):
    batches = shuffled.batch(100)
    assert [ids(islice(batches, 2)) for _ in range(3)] == [epoch[:2] for epoch in epochs[:3]]
    assert [ids(islice(batches, 1))[0] for _ in range(4)] == [epochs[n][0] for n in (3, 3, 3, 4)]
    first, second = zip(*zip(pairs := shuffled.batch(500), pairs, strict=True), strict=True)
    assert ids(first) != ids(second)
    own = batches.split(2, 0)
    ids(islice(own, 2))
    with pytest.raises(ValueError, match=r"left early.*ds\.epoch\(epoch\)"):
        iter(own)


@pytest.mark.parametrize("way", ["numpy", "arrow"])
def test_later_passes_over_a_resumed_feed_are_whole(shuffled, epochs, way):
    def read(feed):
        return ids(feed) if way == "numpy" else [b["id"].to_pylist() for b in feed.to_arrow()]

    batches = shuffled.batch(100)
    resumed = batches.resume(state := batches.state(7))
    assert len(resumed) == 3 and next(iter(resumed))["id"].tolist() == epochs[0][7]
    assert [read(resumed) for _ in range(3)] == [epochs[0][7:], *epochs[1:3]] and len(resumed) == 10
    assert [read(resumed.epoch(n)) for n in range(3)] == [epochs[0][7:], *epochs[1:3]]
    assert read(batches.resume(state).repeat(3)) == flat(epochs[:3])[7:]
    taken = batches.resume(state).take(5)
    assert [read(taken), read(taken)] == [epochs[0][7:], epochs[1][:5]]
    with pytest.raises(ValueError, match=r"repeat\(\) before resume"):
        taken.repeat()


@pytest.mark.parametrize("name", ["epoch", "repeated", "second_pass"])
def test_a_format_2_state_resumes(name):
    stored = REPOSITORY / "tests/stored"
    saved = json.loads((stored / f"format2/{name}.json").read_text())
    chain = lancefeed.Feed(stored / "format1/rows").filter("id % 7 > 0").shuffle(seed=11).batch(2)
    chain = chain if name == "epoch" else chain.repeat(3)
    assert saved["state"]["format"] == 2
    assert ids(chain.resume(saved["state"])) == saved["rest"]


@pytest.mark.parametrize("way", ["numpy", "arrow"])
def test_ctrl_c_inside_next_loses_and_repeats_nothing(shuffled, epochs, way, monkeypatch):
    monkeypatch.setattr("lancefeed_core.planning.pieces._MAX_CHUNK_STEPS", 2)
    feed = shuffled.batch(10).epoch(0)
    take = iter(feed).__next__ if way == "numpy" else feed.to_arrow().read_next_batch
    found = read_with_interrupts(take, 100)
    assert flat(np.asarray(batch["id"]).tolist() for batch in found) == flat(epochs[0])


def test_a_peek_at_an_endless_feed_moves_nothing(shuffled):
    for endless in (lancefeed.mix([shuffled] * 2, [1, 1]).batch(4), shuffled.batch(4).repeat()):
        next(held := iter(endless))
        assert ids(islice(endless, 3)) == ids(endless.epoch(0).take(3)) and held


def test_the_last_state_of_a_stated_epoch_goes_on_with_the_next(shuffled, epochs):
    batches = shuffled.batch(100)
    states = [batches.state(step) for step, _ in enumerate(batches.epoch(3), 1)]
    for state in (states[-1], batches.state(10)):
        resumed = batches.resume(state)
        assert [ids(resumed), ids(resumed)] == [[], epochs[4]]
    assert ids(batches.resume(batches.state(0))) == epochs[4]


def test_a_preview_does_not_move_the_epoch_of_a_state(shuffled):
    batches = shuffled.batch(100)
    for epoch in range(5):
        for step, _ in enumerate(batches, 1):
            if epoch == 4:
                list(batches.take(2))
                assert (batches.state(step)["epoch"], batches.state(step)["step"]) == (4, step)
    with pytest.raises(ValueError, match=r"read in epochs.*epoch\(epoch\)\.state"):
        batches.state(0)  # A loop over the `take` would be in a later one.


def test_a_preview_before_the_first_pass_does_not_skip_the_first_epoch(shuffled):
    batches = shuffled.batch(100)
    list(batches.take(2))
    with pytest.raises(ValueError, match=r"epochs 0 and 1.*epoch\(epoch\)\.state"):
        batches.state(0)
    assert batches.epoch(0).state(0)["epoch"] == 0


def test_a_state_is_not_guessed_for_what_a_resumed_feed_has_read(shuffled):
    batches = shuffled.batch(100)
    going = iter(batches.resume(batches.epoch(2).state(3)))
    next(going), next(going)
    assert batches.state(5) == going.state()
    with pytest.raises(ValueError, match="reads what resume"):
        batches.state(2)


def test_peeks_do_not_lose_the_rest_of_a_resumed_epoch(shuffled):
    resumed = shuffled.batch(100).resume(shuffled.batch(100).state(3))
    for _ in range(3):
        next(iter(resumed))
    with pytest.raises(ValueError, match="third peek"):
        iter(resumed)


def test_other_columns_of_one_shuffle_pair_up(shuffled):
    first, second = (shuffled.select({"id": sql}).batch(100) for sql in ("id", "id + 1000"))
    for _ in range(2):
        assert all((a["id"] + 1000 == b["id"]).all() for a, b in zip(first, second, strict=True))


def test_a_source_that_has_been_resumed_is_not_mixed(shuffled):
    with pytest.raises(ValueError, match="call resume.. on the mix"):
        lancefeed.mix([shuffled.resume(shuffled.state(5))], [1])


def test_a_closed_iterator_keeps_its_state_and_gives_no_more(shuffled, epochs):
    batches = shuffled.batch(100)
    with iter(batches) as iterator:
        assert ids(islice(iterator, 2)) == epochs[0][:2]
    with pytest.raises(ValueError, match="has been closed"):
        next(iterator)
    assert ids(batches.resume(iterator.state())) == epochs[0][2:] and ids(batches) == epochs[1]


def test_a_private_name_that_is_gone_raises_with_the_tested_version():
    with pytest.raises(RuntimeError, match=r"needs _gone, .* tested with transformers 5\."):
        private.attribute("transformers", object(), "_gone")
