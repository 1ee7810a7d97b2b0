"""pack, mix, bucket_by and random_split, against plain Python models."""

import json
from collections import Counter

import lance
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lancefeed
from lancefeed._reader import progress
from support.arrays import elements, flat, ids
from support.processes import REPOSITORY
from support.tables import documents, numbered
from support.tiers import sized


@pytest.fixture(scope="module")
def corpora(feed):
    return [feed(documents(60, 1000), max_rows_per_file=25), feed(documents(25, 5000))]


def packed_by_hand(lists, length, eos):
    tokens = [(number, token) for number, own in enumerate(lists) for token in [*own, *eos]]
    rows = []
    for start in range(0, len(tokens), length):
        part = tokens[start : start + length]
        owners = [number for number, _ in part]
        row = {
            "tokens": [token for _, token in part],
            "segment_ids": [len(set(owners[: at + 1])) for at in range(len(part))],
            "positions": [at - owners.index(owner) for at, owner in enumerate(owners)],
        }
        rows.append({key: values + [0] * (length - len(part)) for key, values in row.items()})
    return rows


@pytest.mark.parametrize("eos", [None, 2])
@pytest.mark.parametrize("length", [1, 7, 64])
def test_pack_joins_and_cuts(corpora, length, eos):
    expected = packed_by_hand(
        documents(60, 1000)["tokens"].to_pylist(), length, [eos] if eos else []
    )
    assert elements(corpora[0].pack("tokens", length, eos=eos)) == expected
    assert elements(corpora[0].pack("tokens", length, eos=eos, lengths="n").skip(3)) == expected[3:]


@pytest.mark.parametrize(("overlong", "length"), [("raise", 32), ("truncate", 9), ("drop", 9)])
def test_whole_cuts_no_document_and_aligned_columns_follow(corpora, overlong, length):
    eos = {"tokens": 2, "labels": -2}
    feed = corpora[0].pack(["tokens", "labels"], length, eos=eos, whole=True, overlong=overlong)
    found = []
    for row in elements(feed.shuffle()):
        assert row["labels"] == [-token or -100 for token in row["tokens"]]
        for segment in set(row["segment_ids"]) - {0}:
            places = [at for at, own in enumerate(row["segment_ids"]) if own == segment]
            assert [row["positions"][at] for at in places] == list(range(len(places)))
            found.append([row["tokens"][at] for at in places])
    lists = documents(60, 1000)["tokens"].to_pylist()
    expected = [[*own[: length - 1], 2] for own in lists if len(own) < length or overlong != "drop"]
    assert sorted(found) == sorted(expected)


def test_what_cannot_be_packed_is_an_error(corpora):
    web = corpora[0]
    for wrong in ("n + 1", "n * CAST(id != 1003 AS int)"):
        with pytest.raises(ValueError, match="items in column 'tokens', but .* by column 'm'"):
            list(web.select({"tokens": "tokens", "m": wrong}).pack("tokens", 8, lengths="m"))
    for call, message in [
        (lambda: web.pack("tokens", 8, whole=True), "do not fit a sequence of 8"),
        (lambda: web.pack("id", 8), "lists of numbers"),
        (lambda: web.pack("tokens", 8, eos=0.5), "does not fit"),
        (lambda: web.take(5).pack("tokens", 8), "put it before batch"),
        (lambda: web.pack("tokens", 8).filter("id > 1"), r"put filter\(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_long_plan_shows_progress(feed, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    assert len(feed(documents(20_000, 0)).pack("tokens", 64)) > 1000
    assert "planning" in capsys.readouterr().err


def test_each_source_gives_every_row_before_it_repeats(corpora, root, write):
    local = lancefeed.Feed(root / write(documents(7, 9000))).select(["tokens", "labels", "n", "id"])
    mixed = lancefeed.mix([*(each.shuffle(seed=1) for each in corpora), local], [0.5, 0.3, 0.2])
    rows = ids(mixed.take(600))
    for first, count, share in [(1000, 60, 300), (5000, 25, 180), (9000, 7, 120)]:
        own = [row - first for row in rows if first <= row < first + 1000]
        cycles = [own[at : at + count] for at in range(0, len(own) - count + 1, count)]
        assert abs(len(own) - share) <= 1 and all(sorted(c) == list(range(count)) for c in cycles)
        assert (cycles[0] != cycles[1]) == (first != 9000)


@pytest.mark.slow
def test_a_hundred_filters_of_one_table_mix(feed):
    table = feed(numbered(1000))
    weights = [1.0] * 99 + [0.0099]
    mixed = lancefeed.mix([table.filter(f"id % 100 = {n}") for n in range(100)], weights).batch(
        1000
    )
    state = mixed.state(10**9)
    counts = Counter(row % 100 for row in flat(ids(mixed.resume(state).take(20))))
    assert all(abs(counts[n] - 20_000 * weights[n] / sum(weights)) <= 2 for n in range(100))


def test_what_cannot_be_mixed_is_refused(corpora):
    web, code = corpora
    for sources, weights, message in [
        ([web, code.select(["id"])], [1, 1], "make them the same"),
        ([web.select("id"), code.select({"id": "CAST(id AS double)"})], [1, 1], "cast one"),
        (corpora, [1, -1], "numbers from 0 up"),
        (corpora, [1, float("nan")], "numbers from 0 up"),
        (corpora, [1, "2"], "numbers from 0 up"),
        (corpora, [1], "a weight for each"),
        ([web, code.filter("id < 0")], [1, 1], "source 1 has no rows"),
        ([web, code.batch(2)], [1, 1], "call batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            lancefeed.mix(sources, weights)
    with pytest.raises(ValueError, match="another set of weights"):
        lancefeed.mix(corpora, [1, 2]).resume(lancefeed.mix(corpora, [1, 1]).state(3))
    with pytest.raises(ValueError, match="another source 1"):
        lancefeed.mix([web, code.shuffle()], [1, 1]).resume(lancefeed.mix(corpora, [2, 2]).state(3))


def test_boundaries_give_every_host_the_same_shape(corpora):
    batches = (
        corpora[0]
        .shuffle()
        .batch(8, pad_remainder=True, bucket_by="tokens", boundaries=[8, 16, 32])
    )
    hosts = [list(batches.pad({"tokens": None}, mask=True).split(4, index)) for index in range(4)]
    widths = [{part["tokens"].shape for part in step} for step in zip(*hosts, strict=True)]
    assert all(len(each) == 1 for each in widths) and set().union(*widths) == {
        (2, 8),
        (2, 16),
        (2, 32),
    }
    parts = flat(hosts)
    assert sorted(flat(part["id"][part["_valid"]] for part in parts)) == list(range(1000, 1060))
    assert all(part["tokens_mask"].sum(1).tolist() == part["n"].tolist() for part in parts)
    with pytest.raises(ValueError, match="longest row has 22.*truncate=True"):
        iter(corpora[0].batch(8, bucket_by="tokens", boundaries=[8]))


def test_random_split_is_disjoint_in_every_epoch_and_can_be_filtered(feed):
    parts = (
        feed(numbered(10_000)).filter("id >= 1000").shuffle().random_split([0.7, 0.2, 0.1], seed=1)
    )
    rows = [set(flat(ids(part.batch(999).epoch(n)))) for n, part in enumerate(parts)]
    assert list(map(len, rows)) == [6269, 1811, 920]  # which stored states depend on
    assert set().union(*rows) == set(range(1000, 10_000))
    assert set(ids(parts[2].filter("id % 2 = 0"))) == {row for row in rows[2] if row % 2 == 0}
    with pytest.raises(ValueError, match="add up to 1"):
        parts[0].random_split([0.5, 0.2])


@pytest.mark.parametrize("by", ["number", "word"])
def test_by_keeps_groups_together_and_survives_appends(write, root, by):
    def groups(rows):
        return pa.table({"number": [r % 500 for r in rows], "word": [f"w{r % 500}" for r in rows]})

    def held_out():
        part = lancefeed.Feed(root / name).random_split([0.8, 0.2], by=by)[1]
        return Counter(part.to_arrow().read_all()["number"].to_pylist())

    name = write(groups(range(1000)))
    before = held_out()
    lance.write_dataset(groups(range(500)), root / name, mode="append")
    assert 70 < len(before) < 130 and set(before.values()) == {2}
    assert held_out() == dict.fromkeys(before, 3)


@st.composite
def chains(draw):
    """A function from the corpora to global batches."""
    shape, seed = (
        draw(st.sampled_from(["pack", "bucket", "rows"])),
        draw(st.none() | st.integers(0, 3)),
    )
    is_mixed = shape != "bucket" and draw(st.booleans())
    is_held_out, whole, size = (
        draw(st.booleans()),
        draw(st.booleans()),
        draw(st.sampled_from([4, 12])),
    )
    weights, epoch = [draw(st.integers(1, 9)), 3], draw(st.integers(0, 2))

    def source(feed):
        feed = feed.random_split([0.8, 0.2])[0] if is_held_out else feed
        feed = feed.pack("tokens", 32, eos=2, whole=whole) if shape == "pack" else feed
        return feed if seed is None else feed.shuffle(seed=seed)

    def build(corpora):
        feed = lancefeed.mix(map(source, corpora), weights) if is_mixed else source(corpora[0])
        feed = feed.batch(size, bucket_by="tokens" if shape == "bucket" else None)
        return feed.repeat().take(9).epoch(epoch)

    return build


@settings(max_examples=sized(6, long=60))
@given(build=chains())
def test_splits_join_and_a_resume_at_every_step_gives_the_rest(corpora, build):
    feed = build(corpora)
    steps, hosts = elements(feed), [elements(feed.split(4, index)) for index in range(4)]
    assert [
        {key: flat(p[key] for p in parts) for key in parts[0]} for parts in zip(*hosts, strict=True)
    ] == steps
    for step in range(len(steps) + 1):
        state = json.dumps(feed.split(2, 1).state(step))
        assert len(state) < 300 + 500 * len(json.loads(state).get("sources", [feed]))
        assert elements(feed.resume(json.loads(state))) == steps[step:]


def stored_chains():
    rows = lancefeed.Feed(REPOSITORY / "tests/stored/format1/rows")
    first, second = rows.random_split([0.6, 0.4], seed=2)
    packed = [first.pack("tokens", 5, eos=1), second.pack("tokens", 5, eos=1, whole=True)]
    by_text = rows.random_split([0.5, 0.5], by="text")[0]
    return {
        "spread": rows.shuffle(seed=4, spread=8).batch(3, pad_remainder="repeat").repeat().take(23),
        "mixed": lancefeed.mix([each.shuffle(seed=3) for each in packed], [2, 1]).batch(2).take(23),
        "bucketed": by_text.shuffle(seed=5).batch(3, bucket_by="tokens").repeat().take(23),
    }


@pytest.mark.parametrize("name", ["mixed", "bucketed", "spread"])
def test_a_stored_state_resumes(name):
    saved = json.loads((REPOSITORY / f"tests/stored/format2/{name}.json").read_text())
    rest = elements(stored_chains()[name].resume(saved["state"]))
    assert [batch["tokens"] for batch in rest] == saved["rest"]


@pytest.mark.parametrize("whole", [False, True])
def test_a_shuffle_before_pack_packs_anew_in_each_epoch(feed, whole):
    table = documents(900, 1000)
    rows, tokens = feed(table, max_rows_per_file=250), table["tokens"].combine_chunks().flatten()
    batches = rows.shuffle(seed=3).pack("tokens", 64, eos=2, whole=whole).batch(8)
    epochs = [flat(batch["tokens"] for batch in elements(batches)) for _ in range(3)]
    for sequences in epochs:
        assert len(sequences) == len(epochs[0]) and -(-len(sequences) // 8) == len(batches)
        assert sorted(filter(None, flat(sequences))) == sorted(tokens.to_pylist() + [2] * 900)
    assert len({*map(tuple, epochs[0])} & {*map(tuple, epochs[1])}) < 3
    state = json.loads(json.dumps(batches.epoch(1).split(4, 3).state(5)))
    hosts = [elements(batches.resume(state).split(2, host)) for host in range(2)]
    joined = (a["tokens"] + b["tokens"] for a, b in zip(*hosts, strict=True))
    assert flat(joined) == epochs[1][40:]
    assert flat(batch["tokens"] for batch in elements(batches.repeat(3))) == flat(epochs)
    fragments, places = divmod(batches.epoch(2).origins(0)["_rowid"].to_numpy(), 1 << 32)
    named = table["tokens"].take(250 * fragments + places)
    assert {*flat(epochs[2][:8])} - {0, 2} <= {*flat(named.to_pylist())}
    once = rows.shuffle(3, reshuffle_each_iteration=False).pack("tokens", 64, whole=whole)
    assert elements(once) == elements(once)
    with pytest.raises(ValueError, match="another seed"):
        rows.shuffle(seed=4).pack("tokens", 64, eos=2, whole=whole).batch(8).resume(state)
    with pytest.raises(ValueError, match="cannot be exact"):
        rows.shuffle(exact=True).pack("tokens", 64)
