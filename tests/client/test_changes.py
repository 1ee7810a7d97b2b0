"""A run that changes as it goes loses no row and repeats none, and can account for each."""

import json
import random
import warnings
from collections import defaultdict

import lance
import pyarrow as pa
import pytest
from click.testing import CliRunner

import lancefeed
from lancefeed._cli import main
from support.arrays import elements, flat, ids
from support.processes import uri_of, wait_until
from support.stored import STORED, format_2_chains, format_3_chains
from support.tables import documents, numbered
from support.tiers import sized

SIZES = {"a": 37, "b": 101, "c": 8, "d": 64}


@pytest.fixture(scope="module")
def sources(feed):
    tables = {name: numbered(rows, 1000 * at) for at, (name, rows) in enumerate(SIZES.items())}
    return {name: feed(table).select("id").shuffle(seed=3) for name, table in tables.items()}


def read(chain, hosts, steps):
    parts = [ids(chain.split(hosts, host).take(steps)) for host in range(hosts)]
    return flat(map(flat, zip(*parts, strict=True)))


def stored(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("seed", range(sized(3, long=12)))
def test_random_changes_of_a_mix(sources, seed, caplog):
    rng, state, seen, sizes = random.Random(seed), None, defaultdict(list), []

    def weights(names):
        return {name: rng.choice([0, 1, 2.5, 9]) for name in names} | {names[0]: 1}

    for _ in range(7):
        names, hosts = rng.sample(list(SIZES), rng.randint(1, 4)), rng.choice([1, 2])
        schedule = {rng.randint(1, 600): weights(names) for _ in range(rng.randrange(3))}
        mixed = lancefeed.mix({n: sources[n] for n in names}, weights(names), schedule=schedule)
        chain = mixed.batch(hosts * rng.randint(1, 9)).epoch(0)
        for allow_changes in (True, False):  # a later state needs no flag
            resumed, steps = chain.resume(state, allow_changes=allow_changes), rng.randrange(8)
            for row in read(resumed, hosts, steps):
                seen[list(SIZES)[row // 1000]].append(row)
            state = stored(resumed.state(steps))
            consumed = resumed.consumed(steps)
            assert {n: each["rows"] for n, each in consumed.items() if each["rows"]} == {
                name: len(rows) for name, rows in seen.items()
            }
        sizes.append(len(json.dumps(state)))
    for name, rows in seen.items():
        in_order = ids(sources[name].repeat().epoch(0).batch(1).take(len(rows)))
        assert sorted(rows) == sorted(flat(in_order))
        assert consumed[name]["epochs"] == len(rows) / SIZES[name]
    assert max(sizes) < 1900 and 0 < caplog.text.count("with changes") < 7


@pytest.mark.parametrize("shape", ["once", "rows repeat", "batches repeat"])
@pytest.mark.parametrize("seed", range(3))
def test_random_batch_sizes_give_each_row_once_in_each_epoch(write, root, shape, seed, monkeypatch):
    for name, value in {"_MIN_WINDOW_ROWS": 40, "_WINDOW_STORED_BYTES": 0}.items():
        monkeypatch.setattr(f"lancefeed_core.order.windows.{name}", value)  # so that lanes matter
    rng, state, seen, steps_done = random.Random(seed), None, [], 0
    rows = lancefeed.Feed(root / write(numbered(203))).select("id").shuffle(seed=seed)
    while len(seen) < (203 if shape == "once" else 700):
        hosts = rng.choice([1, 2, 3])
        batch = {
            "batch_size": hosts * rng.randint(1, 12),
            "pad_remainder": [False, True, "repeat"][seed],
        }
        chain = (rows.repeat() if shape == "rows repeat" else rows).batch(**batch)
        chain = (chain.repeat() if shape == "batches repeat" else chain).epoch(0)
        for allow_changes in (True, False):
            resumed = chain.resume(state, allow_changes=allow_changes)
            steps = min(rng.randrange(7), resumed._chain.order.end)
            parts = [elements(resumed.split(hosts, host).take(steps)) for host in range(hosts)]
            for part in flat(zip(*parts, strict=True)):
                seen += [
                    i for i, ok in zip(part["id"], part.get("_valid", [1] * 99), strict=False) if ok
                ]
            state, steps_done = stored(resumed.state(steps)), steps_done + steps
            assert resumed.consumed(steps)[0]["rows"] == len(seen) and state["step"] == steps_done
    for first in range(0, len(seen) - 202, 203):
        assert sorted(seen[first : first + 203]) == list(range(203))
    assert len(set(seen[203 * (len(seen) // 203) :])) == len(seen) % 203
    if shape == "once":
        assert ids(resumed.epoch(1)) == ids(chain.epoch(1))


def test_what_may_not_change_says_what_to_do(sources, feed):
    a, b = sources["a"], sources["b"]
    state = lancefeed.mix([a, b], [7, 3]).batch(4).state(5)
    with pytest.raises(ValueError, match=r"\[7, 3\] there, \[1, 0.5\] here.*allow_changes=True"):
        lancefeed.mix([a, b], [1, 0.5]).batch(4).resume(state)
    with pytest.raises(ValueError, match="batch size: 4 there, 8 here.*allow_changes=True"):
        lancefeed.mix([a, b], [7, 3]).batch(8).resume(state)
    named = lancefeed.mix({"b": b, "a": a}, [1, 1]).batch(4).resume(state, allow_changes=True)
    assert named.consumed(0) == {
        "b": {"rows": 6, "epochs": 6 / 101},
        "a": {"rows": 14, "epochs": 14 / 37},
    }
    for saved, others in [
        (state, [a, b.shuffle(seed=9)]),
        (named.state(1), {"a": a.filter("id > 3"), "b": b}),
    ]:
        with pytest.raises(ValueError, match="another source.*start a new run"):
            lancefeed.mix(others, [7, 3]).batch(4).resume(saved, allow_changes=True)
    rows = feed(numbered(40)).shuffle()
    old, new = (rows.batch(size, bucket_by="tokens").repeat().epoch(0) for size in (4, 8))
    with pytest.raises(ValueError, match="only at an epoch's end, which is in 7 steps"):
        new.resume(old.state(13), allow_changes=True)
    grown = new.resume(old.state(20), allow_changes=True)
    assert ids(new.resume(grown.state(1)).take(4)) == ids(new.skip(11).take(4))


def test_a_source_stays_at_its_version_while_it_is_left_out(write, root, sources):
    name = write(numbered(10, 5000))

    def mixed(weight):
        own = lancefeed.Feed(root / name).select("id")
        return lancefeed.mix({"a": sources["a"], "own": own}, [1, weight]).batch(2).epoch(0)

    state = mixed(0).resume(mixed(1).state(4), allow_changes=True).state(3)
    lance.write_dataset(numbered(10, 6000), root / name, mode="append")
    rows = flat(ids(mixed(1).resume(stored(state), allow_changes=True).take(8)))
    assert [row for row in rows if row > 999] == [*range(5004, 5010), 5000, 5001]


@pytest.mark.parametrize("name", format_3_chains())
def test_a_format_3_state_resumes(name):
    saved = json.loads((STORED / f"format3/{name}.json").read_text())
    assert elements(format_3_chains()[name].resume(saved["state"]).take(12)) == saved["rest"]


def test_states_of_earlier_formats_take_changes():
    saved = json.loads((STORED / "format2/mixed_grown.json").read_text())
    old = format_2_chains()["mixed_grown"].resume(saved["state"]).consumed(0)
    rows = lancefeed.Feed(f"{STORED}/format1/rows").select("id")
    alone = (
        lancefeed.mix({"rows": rows}, [1])
        .batch(3)
        .repeat()
        .resume(saved["state"], allow_changes=True)
    )
    assert sorted(ids(alone.take(1))[0]) == sorted(
        flat(ids(rows.repeat().skip(old[1]["rows"]).batch(3).take(1)))
    )
    grown = lancefeed.Feed(f"{STORED}/format2/grown").select("id").shuffle(seed=1)
    both = lancefeed.mix({"rows": rows, "grown": grown}, [1, 1])
    assert (
        both.batch(3)
        .repeat()
        .resume(stored(alone.state(2)), allow_changes=True)
        .consumed(0)["grown"]
        == old[0]
    )
    first = json.loads((STORED / "format1/state.json").read_text())
    rows = lancefeed.Feed(STORED / "format1/rows").filter("id % 7 > 0").shuffle(seed=11)
    resumed = rows.batch(3).repeat().resume(first, allow_changes=True)
    assert flat(ids(resumed.take(2))) == [2, 6, 36, 24, 39, 9]


def test_origins_name_the_rows_of_any_step(write, root, worker):
    names = [write(documents(90, start), max_rows_per_file=25) for start in (0, 100)]
    lance.dataset(root / names[0]).delete("id % 5 = 0")
    feeds = [lancefeed.Feed(f"{worker.url}/{name}").filter("id % 7 > 0") for name in names]
    tables = [lance.dataset(root / name).to_table(["id"], with_row_id=True) for name in names]
    id_of = [
        dict(zip(*t.select(["_rowid", "id"]).to_pydict().values(), strict=True)) for t in tables
    ]
    bucketed = feeds[0].shuffle().batch(6, bucket_by="tokens").repeat().epoch(2).split(2, 1)
    found = bucketed.origins(10**6).to_pydict()
    assert [id_of[0][each] for each in found["_rowid"]] == ids(bucketed.skip(10**6).take(1))[0]
    assert found["row"] == [0, 1, 2] and found["epoch"] == [2 + 10**6 // 11] * 3
    packed = {str(n): each.pack("tokens", 16).shuffle() for n, each in enumerate(feeds)}
    mixed = lancefeed.mix(packed, [1, 2], source_column="from").batch(8).split(2, 0).epoch(0)
    (batch,) = elements(mixed.skip(77).take(1))
    expected = [
        (row, str(source), document)
        for row, (source, tokens) in enumerate(zip(batch["from"], batch["tokens"], strict=True))
        for document in dict.fromkeys(token // 100 for token in tokens if token)
    ]
    lines = mixed.origins(77).to_pylist()
    assert [
        (e["row"], e["source"], id_of[int(e["source"])][e["_rowid"]]) for e in lines
    ] == expected
    rowid = next(each for each, number in id_of[0].items() if number == 71)
    printed = CliRunner().invoke(main, ["head", str(root / names[0]), "--rowid", str(rowid)]).output
    assert printed.splitlines()[2].split()[:2] == [str(rowid), "71"] and printed.count("\n") == 3


def test_a_source_column_of_stored_rows_can_be_used_in_sql(sources):
    mixed = lancefeed.mix([sources[n] for n in "abc"], [1, 0, 1], source_column="s").epoch(0)
    assert {
        (r["id"] // 1000, r["t"]) for r in elements(mixed.with_columns({"t": "s * 2"}).take(9))
    } == {(0, 0), (2, 4)}


def test_packing_for_fine_tuning(feed):
    table = pa.table({"x": [[5, 6], [7] * 7, []], "labels": [[-100, 6], [7] * 7, []]})
    rows, options = feed(table), {"whole": True, "eos": 2, "overlong": "split"}
    targets = rows.select({"x": "x", "y": "labels"})
    with pytest.raises(ValueError, match="predict a padding of 0: pass padding={'y': -100}"):
        targets.pack(["x", "y"], 6, **options)
    assert elements(targets.pack(["x", "y"], 6, padding={"y": 0}, **options))[0]["y"][-1] == 0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        packed = rows.pack(["x", "labels"], 6, bos=1, padding={"x": 9, "labels": -100}, **options)
    assert [(row["x"], row["labels"]) for row in elements(packed)] == [
        ([1, 5, 6, 2, 1, 2], [-100, -100, 6, -100, -100, -100]),
        ([7, 7, 2, 9, 9, 9], [7, 7, -100, -100, -100, -100]),
        ([1, 7, 7, 7, 7, 7], [-100, 7, 7, 7, 7, 7]),
    ]
    joined = rows.pack("x", 5, bos=1, padding=9)
    assert flat(row["x"] for row in elements(joined)) == [1, 5, 6, 1, *[7] * 7, 1, 9, 9, 9]
    with pytest.warns(UserWarning, match=r"loses 8 of 12 tokens \(66.7%\), from 1 of 3 documents"):
        dropped = rows.pack("x", 6, whole=True, eos=2, overlong="drop")
    with pytest.warns(UserWarning, match="loses 2 of 12 tokens"):
        cut = rows.pack("x", 6, whole=True, eos=2, overlong="truncate")
    explained = lancefeed.mix({"d": dropped, "c": cut}, [1, 1]).explain()
    assert "shares of the tokens: 'd' 44.4%, 'c' 55.6%" in explained and "loses 8" in explained


@pytest.mark.parametrize("whole", [False, True])
def test_lengths_that_are_not_kept_give_the_same_rows(write, root, whole, monkeypatch):
    def chains(name):
        rows = lancefeed.Feed(root / name).filter("id % 9 > 0")
        packed = rows.pack("tokens", 24, eos=2, whole=whole, lengths="n").shuffle().batch(64)
        return [elements(each) for each in (packed, rows.shuffle().batch(16, bucket_by="n"))]

    kept = chains(write(documents(3000, 0)))
    monkeypatch.setattr("lancefeed_server.rows.lengths._MAX_KEPT_LENGTHS", 0)
    assert chains(write(documents(3000, 0))) == kept


def test_an_index_outlasts_a_restart(start_worker, write, tmp_path):
    name, counts = write(documents(3000, 0)), []
    for _ in range(2):
        worker = start_worker("--cache-dir", tmp_path)
        packed = lancefeed.Feed(f"{worker.url}/{name}").pack("tokens", 24, whole=True)
        counts.append((len(packed), worker.metric("storage_bytes_total")))
        worker.kill()
    assert counts[0][0] == counts[1][0] and counts[1][1] < 5000 < counts[0][1]


def test_a_worker_that_is_still_planning_holds_no_job_up(store, start_worker):
    own = type(store)()  # another door to the same objects
    lance.write_dataset(documents(200, 0), "s3://bucket/plans/rows", storage_options=store.options)
    own.holds = "/data/"
    workers = [start_worker(root="s3://bucket/plans", env=each.env) for each in (store, own)]
    try:
        packed = lancefeed.Feed(uri_of(workers, "rows")).pack("tokens", 24).select("tokens")
        expected = [elements(packed.batch(16)) for _ in range(4)]
        assert expected[0] == expected[3] and not workers[1].metric("sent_rows_total")
        assert workers[1].metric("errors_total", code="RESOURCE_EXHAUSTED") > 0
    finally:
        own.holds = None
    wait_until(
        lambda: elements(packed.batch(16)) == expected[0] and workers[1].metric("sent_rows_total")
    )
    own.server.shutdown()
