"""The chains whose states and checkpoints are in tests/stored. Their meaning must never change."""

import json

import pyarrow.compute as pc

import lancefeed
from lancefeed._position.stored import with_meaning
from support import functions  # noqa: F401 (it registers them)
from support.processes import REPOSITORY

STORED = REPOSITORY / "tests/stored"


def format_3_fingerprint(dataset):
    return dataset._run.origin.map(lambda chain: with_meaning(chain, 3)).fingerprint


def format_2_chains(root=STORED):
    rows = lancefeed.Feed(f"{root}/format1/rows")
    # Its states are from version 1. An append has since changed the size of its shuffle's windows.
    grown = lancefeed.Feed(f"{root}/format2/grown").select("id")
    first, second = rows.random_split([0.7, 0.3], seed=3)
    by_id = rows.with_columns({"key": "id % 20"}).random_split([0.8, 0.2], by="key")[0]
    seeded = [each.transform("seeded").shuffle(seed=1) for each in (first, second)]
    chains = {
        "transformed": first.transform("letters", offset=1).transform("seeded").shuffle(seed=2),
        "held_out": by_id.random_split([0.5, 0.5], seed=1, by="key")[1].shuffle(seed=6),
        "mixed_transforms": lancefeed.mix(seeded, [3, 1], seed=5),
        "mixed_grown": lancefeed.mix([grown.shuffle(seed=1), rows.select("id")], [7, 3]),
        "expression": rows.filter(pc.field("id") * 2 > 9).shuffle(seed=8),
    }
    chains = {name: chain.batch(4) for name, chain in chains.items()}
    chains["made_bucket"] = rows.with_columns({"n": "id % 5"}).batch(4, bucket_by="n")
    return {name: chain.repeat().epoch(1).take(23) for name, chain in chains.items()}


def checkpointed_mix(root, transport):
    rows = lancefeed.from_lance(f"{root}/format1/rows", transport=transport, columns=["id", "text"])
    parts = rows.random_split([0.5, 0.5], seed=9)
    return lancefeed.mix([each.shuffle(seed=4) for each in parts], [2, 1], seed=1).batch(3)


def format_3_chains(root=STORED, before=False):
    """As they are after a change, or `before` it."""
    rows = lancefeed.Feed(f"{root}/format1/rows")
    grown = lancefeed.Feed(f"{root}/format2/grown", version=1).select("id").shuffle(seed=1)
    sources = {
        "rows": rows.select("id").shuffle(seed=2),
        "grown": grown,
        "odd": rows.filter("id % 2 = 1").select("id"),
    }
    weights = [3, 1, 1] if before else [1, 2, 0]
    marks = {"bos": 1, "eos": 2, "padding": 9, "whole": True, "overlong": "split"}
    size = 4 if before else 6
    return {
        "scheduled": lancefeed.mix(
            sources, [3, 1, 0], schedule={50: [0, 1, 1], 70: [1, 1, 5]}
        ).batch(4),
        "reweighted": lancefeed.mix(sources, weights, seed=4, source_column="source").batch(size),
        "rebatched": grown.batch(size).repeat(),
        "marked": rows.pack("tokens", 3, **marks).shuffle(seed=3).batch(2).repeat(),
    }


def context_chains(root=STORED):
    """In format 3, the second one's filter saw the stored `id`."""
    rows = lancefeed.Feed(f"{root}/format1/rows", version=2).select({"id": "id", "y": "100 - id"})
    context = rows.with_context({"id": [0, 1]})
    swapped = (
        rows.with_columns({"x": "id"}).with_context({"x": [0, 1]}).select({"id": "y", "x": "x"})
    )
    chains = {
        "context": context.filter("y % 2 = 0"),
        "context_renamed": swapped.filter("id % 3 = 0"),
    }
    return {name: chain.shuffle(seed=1).batch(2).epoch(1) for name, chain in chains.items()}


def format_3_meanings(root=STORED, version=None):
    """Calls that have meant something else since. The first one's state is from version 1."""
    rows = lancefeed.Feed(f"{root}/format1/rows", columns="id")
    grown = lancefeed.Feed(f"{root}/format2/grown", columns="id", version=version)
    twice = rows.random_split([0.7, 0.3])[0].random_split([0.7, 0.3])[0]
    photos = lancefeed.Feed(f"{root}/format3/photos").select({"a": "image", "b": "image"})
    for name in "ab":
        photos = photos.decode_image(name, 1, crop="random")
    gaps = rows.with_columns({"gaps": "nullif(id % 3, 0)"}).fill_null(7)
    return {
        "by_position": grown.random_split([0.7, 0.3])[0].shuffle(seed=1).batch(4),
        "split_context": twice.with_context({"id": [0, 1]}).batch(2),
        "skipped_rows": rows.shuffle(seed=2).skip(9).batch(4),
        "taken_rows": rows.shuffle(seed=2).take(20),
        "buffer_size": rows.shuffle(500).batch(4),
        "filled": gaps.filter("gaps > 1").with_columns({"x": "gaps + id"}).batch(2),
        "twins": photos.batch(1),
    }


def windowed_chains(root=STORED):
    """Their states, of formats 3 and 4, have windows of 3,000 rows."""
    rows = lancefeed.Feed(f"{root}/format4/long", columns="id")
    return {
        "windows": rows.shuffle(seed=1).batch(8),
        "few_stretches": rows.shuffle(seed=1, spread=16).batch(8),
    }


def format_4_chains(root=STORED):
    long = lancefeed.Feed(f"{root}/format4/long", columns="id")
    rows = lancefeed.Feed(f"{root}/format1/rows")
    anew = rows.shuffle(seed=3).pack("tokens", 6, eos=2)
    return (
        windowed_chains(root)
        | {
            "by_row": long.random_split([0.7, 0.3], seed=2)[1].shuffle(seed=1).batch(8),
            "reordered": long.shuffle(seed=2).skip(100).batch(8),
            "anew": anew.batch(2),
            "anew_whole": rows.shuffle().pack("tokens", 6, whole=True, overlong="split").batch(2),
            "mixed": lancefeed.mix([anew, rows.pack("tokens", 6).shuffle()], [2, 1])
            .batch(3)
            .take(9),
            "seeded": rows.select("id").transform("seeded").shuffle(seed=2).batch(4),
        }
        | chosen_chains(root)
        | drawn_chains(root)
    )


def drawn_chains(root=STORED):
    """Since format 5, their draws follow the shuffle's seed."""
    drawn = lancefeed.Feed(f"{root}/format4/changed", columns="id").resample("score / 3.0")
    mixed = lancefeed.mix([drawn.shuffle(seed=5), drawn], [2, 1]).batch(4).take(9)
    return {"drawn": drawn.shuffle(seed=7).batch(4), "drawn_mixed": mixed}


def placed_chains(root=STORED):
    """Up to format 4, neighbours went by their place in storage, and nothing here was refused."""
    rows = lancefeed.Feed(f"{root}/format4/changed", columns=["id", "score"])
    chains = {
        "placed": rows.with_context({"id": [-1, 0, 1]}),
        "placed_groups": rows.with_context({"id": [0, 1]}, by="score"),
        "placed_split": rows.with_context({"id": [0, 1]}).random_split([0.7, 0.3])[0],
    }
    return {name: chain.shuffle(seed=1).batch(4) for name, chain in chains.items()}


def joined_chains(root=STORED):
    rows = lancefeed.Feed(f"{root}/format4/changed", columns=["id", "score"])
    other = lancefeed.Feed(f"{root}/format1/rows", columns={"id": "id", "y": "hash(id, 'a') % 99"})
    past = rows.with_history("id", 2, by="score", order_by="id").join(other, "id", missing="drop")
    return {"joined": past.shuffle(seed=1).batch(4)}


def checkpointed_draws(root, transport="stream"):
    rows = lancefeed.from_lance(f"{root}/format4/changed", columns="id", transport=transport)
    return rows.resample("score / 3.0").shuffle(seed=7).batch(4)


def chosen_chains(root=STORED, version=3):
    """The states whose names end in `followed` have a leg in each earlier version."""
    rows = lancefeed.Feed(f"{root}/format4/changed", version=version)
    budget = {"bucket_by": "tokens", "boundaries": [3, 9], "budget": 18}
    sources = [rows.filter(f"id % 2 = {rest}").select("tokens").shuffle() for rest in (0, 1)]
    chains = {
        "resampled": rows.select("id").resample("score / 3.0", seed=4).shuffle().batch(4),
        "grouped": rows.select("id").shuffle(seed=2).batch(4, group_by="group"),
        "packed": rows.pack("tokens", 8, eos=2).shuffle().batch(2),
    }
    return {f"{name}_followed": chain for name, chain in chains.items()} | {
        "balanced": rows.select("id").resample(by="group").shuffle().batch(2, **budget),
        "mixed_by_budget": lancefeed.mix(sources, [3, 1]).batch(2, **budget).take(12),
    }


def checkpointed_split(root, transport):
    rows = lancefeed.from_lance(f"{root}/format1/rows", version=2, transport=transport)
    return rows.select("id").random_split([0.8, 0.2])[0].shuffle(seed=4).batch(3)


def one_run_of_each_format():
    """Batches of ids, each with its stored state."""
    rows = lancefeed.Feed(STORED / "format1/rows", columns="id", filter="id % 7 > 0")
    batches, windows = rows.shuffle(seed=11).batch(2), windowed_chains()["windows"]
    yield batches.repeat(), json.loads((STORED / "format1/state.json").read_text())
    for feed, name in [(batches, "2/epoch"), (windows, "3/windows"), (windows, "4/windows")]:
        yield feed, json.loads((STORED / f"format{name}.json").read_text())["state"]
