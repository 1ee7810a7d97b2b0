"""Random chains of every public call, each beside a plain model of the rows that it must give.

The choices are few, so that many chains are easy to confuse in a cache that they share.
"""

import io
import json
import random
import re
import wave
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache

import lance
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import lancefeed
from support.arrays import elements, flat, ids, plain
from support.lazy import tf

NUMBERS = ["a", "b", "c"]
ROWS = [
    {"id": i, "a": i * 7 % 11, "b": i * 5 % 13, "c": i // 6}
    | {"gaps": None if i % 5 == 2 else i, "tokens": [100 * i + at + 3 for at in range(i % 4)]}
    for i in range(24)
]
CLAUSES, STAGES, FORMS = {}, {}, {}


def tables():
    """The rows with their files, and a table that only counts."""

    def png(grey):
        Image.new("L", (4, 4), grey).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def wav(level):
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(np.full(3, level, "<i2").tobytes())
        return file.getvalue()

    def gif(grey):
        first, second = (Image.new("L", (4, 4), each) for each in (grey, 255))
        first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=[second], duration=100)
        return file.getvalue()

    files = [{"image": png(r["id"]), "audio": wav(r["id"]), "video": gif(r["id"])} for r in ROWS]
    rows = [row | own for row, own in zip(ROWS, files, strict=True)]
    return pa.Table.from_pylist(rows), pa.table({"id": range(2000)})


@dataclass
class Model:
    feed: lancefeed.Feed
    counting: lancefeed.Feed  # tells a shuffle's order and a mix's turns, which no model can
    rng: random.Random
    rows: list  # each has the names that are no longer selected too
    names: list
    made: set = field(default_factory=set)  # on the worker, so SQL cannot see them
    touched: set = field(default_factory=set)  # by a function that might have changed them
    ends_sql: bool = False
    is_packed: bool = False
    is_anew: bool = False
    of_epoch: object = None  # from an epoch to its elements, once the order has begun
    epoch: int = 0
    batch_rows: int = 0
    is_plain: bool = True  # every row comes once, as it is stored
    has_form: bool = False
    unsplit: list = None  # the stored rows that no filter has left out
    seed: int = None  # of the last shuffle
    draws_seed: int = 0  # of the first shuffle after a resample
    calls: list = field(default_factory=list)
    uri: str = ""

    def call(self, name, *arguments, **options):
        self.calls.append((name, arguments, options))
        self.feed = getattr(self.feed, name)(*arguments, **options)

    def has(self, *names):
        return any(call[0] in names for call in self.calls)

    def define(self, values_of):
        self.rows = [row | values_of(row) for row in self.rows]
        if not self.ends_sql:
            self.unsplit = [row | values_of(row) for row in self.unsplit]

    def add(self, *names):
        self.names = list(dict.fromkeys([*self.names, *names]))
        self.made |= {*names}
        self.ends_sql = True

    def then(self, change):
        before = self.of_epoch
        self.of_epoch = lambda epoch: change(before(epoch))

    def refuses(self, name, *arguments, match, **options):
        try:
            getattr(self.feed, name)(*arguments, **options)
        except ValueError as error:
            assert re.search(match, str(error)), (error, self.calls)
        else:
            raise AssertionError(f"{name}{arguments} was not refused after {self.calls}")

    @property
    def numbers(self):
        return [name for name in NUMBERS if name in self.names and name not in self.made]

    @property
    def expected(self):
        return self.of_epoch(self.epoch)


def among(kind, weight=1):
    """Registers a step under its public call. It does nothing where that call cannot go."""

    def register(step):
        kind[step.__name__.strip("_")] = step, weight
        return step

    return register


@among(CLAUSES, 4)
def _filter(m):
    hidden = m.made | m.touched
    if not m.is_packed and (names := [name for name in NUMBERS if name not in hidden]):
        name = m.rng.choice(names)
        m.call("filter", f"{name} % 3 > 0")
        m.rows = [row for row in m.rows if row[name] % 3]
        m.unsplit = [row for row in m.unsplit if m.ends_sql or row[name] % 3]
    if not m.is_packed and (copies := sorted(hidden & {*NUMBERS} - {"c"})):
        m.refuses("filter", f"{copies[0]} > 1", match="made on the worker|no column|may make")


@among(CLAUSES, 2)
def _random_split(m):
    if m.is_packed or "id" in m.made:
        return
    by, side = m.rng.choice([None, None if m.touched else "id"]), m.rng.randrange(2)
    if m.has("with_history"):
        return m.refuses("random_split", [0.7, 0.3], by=by, match="cut through")
    if m.has("with_context"):
        with pytest.raises(ValueError, match="cut through"):
            iter(m.feed.random_split([0.7, 0.3], by=by)[0].select("id"))
        return
    parts = m.feed.random_split([0.7, 0.3], by=by)
    sides = [ids(part.select("id").epoch(0)) for part in parts]
    assert sorted(flat(sides)) == [row["id"] for row in m.rows], m.calls
    m.calls.append(("random_split", by, side))
    m.feed, m.rows = parts[side], [row for row in m.rows if row["id"] in sides[side]]


def _redefine(m, call, kept):
    if not m.numbers or m.is_packed:
        return
    endings = [""] if m.ends_sql else ["", " * 3", " + a"]
    names = m.rng.sample(NUMBERS[:2], m.rng.randint(1, 2))
    new = {name: m.rng.choice(m.numbers) + m.rng.choice(endings) for name in names}
    m.call(call, {name: name for name in kept if call == "select"} | new)
    m.define(lambda row: {name: eval(sql, {}, row) for name, sql in new.items()})
    m.names, m.made = list(dict.fromkeys([*kept, *new])), m.made - {*new}
    m.touched = m.touched - {*new} | {name for name, sql in new.items() if sql in m.touched}


@among(CLAUSES, 2)
def _select(m):
    _redefine(m, "select", [name for name in m.names if name == "id" or m.rng.random() < 0.8])


@among(CLAUSES, 2)
def _with_columns(m):
    _redefine(m, "with_columns", m.names)


@among(CLAUSES, 4)
def _with_context(m):
    if m.ends_sql or "c" not in m.names:
        return
    offsets, by, rows = m.rng.choice([[0, 1], [-2]]), m.rng.choice([None, "c"]), m.rows
    places = {row["id"]: at for at, row in enumerate(m.unsplit)}
    # Equal along a run that no held-out row cuts.
    runs = [(places[row["id"]] - at, by and row[by]) for at, row in enumerate(rows)]
    order_by = m.rng.choice([None, "id"])
    m.call("with_context", {"c": offsets}, by=by, order_by=order_by)
    m.rows = []
    for at, row in enumerate(rows):
        run = [n for n, other in enumerate(runs) if other == runs[at]]
        drawn = [min(run[-1], max(run[0], at + offset)) for offset in offsets]
        masks = [n == at + offset for n, offset in zip(drawn, offsets, strict=True)]
        m.rows.append(row | {"c": [rows[n]["c"] for n in drawn], "c_mask": masks})
    m.add("c", "c_mask")


def _can_look_up(m):
    return not m.has("transform", "pack", "decode_image", "decode_audio", "decode_video")


@among(CLAUSES, 2)
def _with_history(m):
    if not _can_look_up(m) or not m.numbers or "id_history" in m.names or m.has("with_history"):
        return
    by, order_by = m.rng.choice(m.numbers), m.rng.choice([*m.numbers, "id"])
    m.call("with_history", "id", 2, by=by, order_by=order_by)
    ordered = sorted(m.rows, key=lambda row: row[order_by])

    def history(row):
        earlier = (r for r in ordered if r[by] == row[by] and r[order_by] < row[order_by])
        return {"id_history": [each["id"] for each in earlier][-2:]}

    m.add("id_history")
    m.define(history)


@among(CLAUSES, 2)
def _join(m):
    """It joins the table itself, by a number or by a history."""
    keys = [*m.numbers, *({"id_history"} & {*m.names})]
    if not _can_look_up(m) or not keys or "other_b" in m.made:
        return
    on, drops = m.rng.choice(keys), m.rng.random() < 0.5 or m.has("select", "with_columns")
    theirs = {row["id"]: row["b"] for row in ROWS if not drops or row["id"] % 4}
    other = lancefeed.Feed(m.uri, columns=["id", "b"], filter="id % 4 > 0" if drops else None)
    m.call("join", other, on, right_on="id", prefix="other_", missing="drop" if drops else "raise")
    m.add("other_b")
    if on in NUMBERS:
        m.rows = [row | {"other_b": theirs[row[on]]} for row in m.rows if row[on] in theirs]
    else:
        m.define(lambda row: {on: [key for key in row[on] if key in theirs]})
        m.define(lambda row: {"other_b": [theirs[key] for key in row[on]]})


@among(CLAUSES, 4)
def _pack(m):
    if m.ends_sql or "tokens" not in m.names or not m.rows:
        return
    if m.rng.random() < 0.4:
        return _pack_anew(m)
    m.call("pack", "tokens", 5, eos=2)
    items = [(t, row["id"]) for row in m.rows for t in [*row["tokens"], 2]]
    m.rows = []
    for start in range(0, len(items), 5):
        tokens, documents = zip(*items[start : start + 5], strict=True)
        segments = [len({*documents[: at + 1]}) for at in range(len(tokens))]
        positions = [segments[:at].count(segment) for at, segment in enumerate(segments)]
        own = {"tokens": tokens, "segment_ids": segments, "positions": positions}
        m.rows.append({name: [*v, *[0] * (5 - len(v))] for name, v in own.items()})
    m.names, m.is_packed = [], True
    m.add(*m.rows[0])


def _pack_anew(m):
    """No model can tell the packings, so each is read once, and must hold every item."""
    m.call("shuffle", seed=m.rng.randrange(2))
    is_whole = m.rng.random() < 0.5
    carry, by_id = ["id"] * is_whole, {row["id"]: row["tokens"] for row in m.rows}
    m.call("pack", "tokens", 5, eos=2, whole=is_whole, carry=carry)
    if carry:
        for row in elements(m.feed.epoch(0)):
            assert [t for key in row["id"] for t in [*by_id[key], 2]] == [
                *filter(None, row["tokens"])
            ]
        m.call("select", ["tokens", "segment_ids", "positions"])
    packed, items = m.feed, sorted(t for row in m.rows for t in [*row["tokens"], 2])

    @cache
    def of_epoch(epoch):
        rows = elements(packed.epoch(epoch))
        assert sorted(token for row in rows for token in row["tokens"] if token) == items
        return rows

    m.names, m.is_packed, m.of_epoch = [], True, of_epoch
    m.is_anew, m.rows = True, of_epoch(0)
    m.add(*m.rows[0])


@among(CLAUSES, 4)
def _transform(m):
    """Both are kept in the cache."""
    if "a" in m.numbers and m.rng.random() < 0.5:
        times = m.rng.choice([2, 3])
        m.call("transform", "b_from_a", times=times)
        m.define(lambda row: {"b": row["a"] * times + 100})
        m.add("b")
    else:
        m.call("transform", "same")
        m.touched |= {*m.names}
        m.add()


def _decode(m, call, column, *arguments, values_of, added=(), **options):
    if column in m.names and column not in m.made:
        if added and not m.ends_sql:
            clashing = Model(m.feed.with_columns({added[0]: "id"}), *[None] * 4)
            clashing.refuses(call, column, *arguments, **options, match=f"adds '{added[0]}'")
        m.call(call, column, *arguments, **options)
        m.define(lambda row: dict(zip([column, *added], values_of(row["id"]), strict=True)))
        m.add(column, *added)


@among(CLAUSES, 2)
def _decode_image(m):
    options = {"shrink": m.rng.choice([None, 2]), "on_error": "mask", "added": ["image_valid"]}
    _decode(m, "decode_image", "image", 1, values_of=lambda i: ([[[i] * 3]], True), **options)


@among(CLAUSES, 2)
def _decode_audio(m):
    options = {"seconds": 4 / 8000, "added": ["audio_length"]}
    _decode(
        m, "decode_audio", "audio", 8000, values_of=lambda i: ([i / 2**15] * 3 + [0], 3), **options
    )


@among(CLAUSES, 3)
def _decode_video(m):
    _decode(m, "decode_video", "video", 1, 1, fps=10, values_of=lambda i: [[[[[i] * 3]]]])


@cache
def _permutation(counting, rows, seed, epoch):
    order = ids(counting.filter(f"id < {rows}").shuffle(seed=seed).epoch(epoch))
    assert sorted(order) == list(range(rows))
    return order


def _may_measure(m):
    """The numbers that storage can tell a stage."""
    hidden = m.made | m.touched
    return [] if m.is_packed else [name for name in m.numbers if name not in hidden]


@among(STAGES, 3)
def _resample(m):
    """No model can tell the draws, so each epoch's are read once, and must keep to the weights."""
    if any(call[0] in STAGES for call in m.calls) or not _may_measure(m) or "id" in m.made:
        return
    name = m.rng.choice(_may_measure(m))
    m.call("resample", f"{name} % 3 * 0.75")
    drawn, by_id, m.is_plain = m.feed.select("id"), {row["id"]: row for row in m.rows}, False

    @cache
    def draws(epoch, seed):
        shuffled = ids(drawn.shuffle(seed=seed).epoch(epoch))
        places = _permutation(m.counting, len(shuffled), seed, epoch)
        found = [key for _, key in sorted(zip(places, shuffled, strict=True))]
        assert seed or found == ids(drawn.epoch(epoch))
        assert all(abs(found.count(key) - row[name] % 3 * 0.75) < 1 for key, row in by_id.items())
        return [by_id[key] for key in found]

    m.of_epoch = lambda epoch: draws(epoch, m.draws_seed)


@among(STAGES, 3)
def _shuffle(m):
    if not m.batch_rows and not any(call[0] == "repeat" for call in m.calls):
        before, seed = m.of_epoch, m.rng.randrange(2)
        m.call("shuffle", seed=seed)
        if m.has("resample") and m.seed is None:
            m.draws_seed = seed
        m.seed = seed
        m.of_epoch = lambda epoch: [
            rows[at]
            for rows in [before(epoch)]
            for at in _permutation(m.counting, len(rows), seed, epoch)
        ]


@cache
def _reordering(counting, rows, seed, epoch):
    part = counting.filter(f"id < {rows}").shuffle(seed=seed).take(rows + 1)
    first, order = ids(part.epoch(0)), ids(part.epoch(epoch))
    assert sorted(order) == list(range(rows))
    return list(map(first.index, order))


def _slice(m, call, *arguments, kept):
    last = next((call[0] for call in reversed(m.calls) if call[0] not in ("take", "skip")), None)
    m.call(call, *arguments)
    m.is_plain = False
    if last != "shuffle" or call == "shard" or m.is_anew or m.has("resample"):
        return m.then(lambda found: found[kept])
    rows, seed = m.of_epoch(0)[kept], m.seed
    m.of_epoch = lambda epoch: [rows[at] for at in _reordering(m.counting, len(rows), seed, epoch)]


@among(STAGES)
def _take(m):
    _slice(m, "take", 7, kept=slice(7))


@among(STAGES)
def _skip(m):
    _slice(m, "skip", 2, kept=slice(2, None))


@among(STAGES)
def _shard(m):
    _slice(m, "shard", 2, 1, kept=slice(1, None, 2))


@among(STAGES)
def _repeat(m):
    if not any(call[0] in ("repeat", "mix") for call in m.calls):
        m.call("repeat", 2)
        before, m.is_plain = m.of_epoch, False
        m.of_epoch = lambda epoch: before(epoch) + before(epoch + 1)


def _batched(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _batch_by_class(m):
    """The classes' turns are read once, and all else follows from the rows' order."""
    name, is_budget = m.rng.choice(_may_measure(m)), m.rng.random() < 0.5
    budget = {"bucket_by": name, "boundaries": [3, 9999], "budget": 18}
    m.call("batch", 2, **budget if is_budget else {"group_by": name})
    m.calls.append(("budget" if is_budget else "group_by",))
    kind = (lambda row: row[name] > 3) if is_budget else (lambda row: row[name])
    by_id, batched, m.batch_rows = {row["id"]: row for row in m.rows}, m.feed.select("id"), 2
    turns = [kind(by_id[batch[0]]) for batch in ids(batched.epoch(0))]

    def in_batches(rows):
        sizes = {each: 6 if is_budget and not each else 2 for each in turns}
        own = {k: _batched([r for r in rows if kind(r) == k], size) for k, size in sizes.items()}
        found = [own[each].pop(0) for each in turns]
        assert len(flat(found)) == len(rows)
        return found

    m.then(in_batches)


@among(STAGES, 4)
def _batch(m, call="batch"):
    is_whole = not m.has("take", "skip", "shard", "repeat", "resample") and "id" not in m.made
    if not m.batch_rows and is_whole and _may_measure(m) and m.rng.random() < 0.75:
        _batch_by_class(m)
    if not m.batch_rows:
        m.batch_rows, drops = m.rng.choice([2, 4]), m.rng.random() < 0.3
        m.call(call, m.batch_rows, drop_remainder=drops)
        m.then(
            lambda rows: [
                b for b in _batched(rows, m.batch_rows) if b[m.batch_rows - 1 :] or not drops
            ]
        )
        m.is_plain &= not drops


@among(STAGES)
def _batch_size(m):
    _batch(m, "batch_size")


@among(STAGES, 2)
def _split(m):
    if m.batch_rows and not any(call[0] == "split" for call in m.calls):
        m.call("split", 2, 1)
        m.then(lambda batches: [batch[len(batch) // 2 :] for batch in batches])
        m.is_plain = False


@among(STAGES)
def _mix(m):
    if m.batch_rows or not m.expected or any(call[0] == "repeat" for call in m.calls):
        return

    def mixed(source):
        return lancefeed.mix([source] * 2, [1, 2], source_column="source").batch(4).take(9)

    turns, before = elements(mixed(m.counting).epoch(0)), m.of_epoch

    def row_at(epoch, source, position):
        cycle, place = divmod(position, len(before(0)))
        return before(epoch + cycle)[place] | {"source": source}

    m.of_epoch = lambda epoch: [
        [row_at(epoch, *turn) for turn in zip(batch["source"], batch["id"], strict=True)]
        for batch in turns
    ]
    m.calls.append(("mix",))
    m.feed, m.batch_rows, m.is_plain = mixed(m.feed), 4, False
    m.names = [*m.names, "source"]


def _each_row(m, change):
    m.then(lambda found: [list(map(change, e)) if m.batch_rows else change(e) for e in found])
    m.has_form = True


@among(FORMS)
def _fill_null(m):
    if "gaps" in m.names:
        m.call("fill_null", {"gaps": -1}, mask=True)
        m.names = [*m.names, "gaps_valid"]
        _each_row(
            m,
            lambda r: (
                r
                | {
                    "gaps": -1 if r["gaps"] is None else r["gaps"],
                    "gaps_valid": r["gaps"] is not None,
                }
            ),
        )


@among(FORMS)
def _pad(m):
    if "tokens" in m.names and not m.is_packed:
        m.call("pad", {"tokens": 2}, value=9, truncate=True)
        _each_row(m, lambda row: row | {"tokens": [*row["tokens"], 9, 9][:2]})


@among(FORMS)
def _as_supervised(m):
    m.names = m.rng.sample(m.names, m.rng.randint(1, len(m.names)))
    m.call("as_supervised", m.names)


def random_chain(uri, counting, seed, form_chance=0.5):
    rng = random.Random(seed)
    names = [*ROWS[0], *rng.sample(["image", "audio", "video"], rng.randrange(3))]
    m = Model(lancefeed.Feed(uri, columns=names), counting, rng, ROWS, names, unsplit=ROWS, uri=uri)

    def some(kind, count):
        steps, weights = zip(*kind.values(), strict=True)
        for step in rng.choices(steps, weights, k=count):
            step(m)

    some(CLAUSES, rng.randint(2, 6))
    unusable = {"image", "audio", "video"} - m.made
    if rng.random() > form_chance:
        unusable.add("gaps")
    if unusable & {*m.names}:
        m.names = [name for name in m.names if name not in unusable]
        m.call("select", m.names)
    m.of_epoch = m.of_epoch or (lambda epoch: m.rows)
    some(STAGES, rng.randrange(5))
    m.epoch = rng.randrange(3)
    m.call("epoch", m.epoch)
    for name, (step, _) in FORMS.items():
        if name == "fill_null" or rng.random() < form_chance:
            step(m)
    return m


def as_elements(m):
    if not m.batch_rows:
        return [{name: row[name] for name in m.names} for row in m.expected]
    return [{name: [row[name] for row in batch] for name in m.names} for batch in m.expected]


def check_reading(m):
    """The calls that read a Feed, or tell of it, with no framework."""
    feed, expected = m.feed, as_elements(m)
    assert elements(feed) == expected, m.calls
    assert len(feed) == len(expected) and feed.version == 1
    assert {*feed.schema.names} - {"gaps"} == {*m.names} - {"gaps", "gaps_valid"}
    step = m.rng.randint(0, len(expected))
    resumed = feed.resume(json.loads(json.dumps(feed.state(step))))
    assert elements(resumed) == expected[step:], m.calls
    rows = flat(m.expected) if m.batch_rows else m.expected
    assert feed.stats()["rows"] >= len(rows) and f"{len(expected):,} steps" in feed.explain()
    if m.is_plain:
        assert feed.num_rows == len(rows) == feed.consumed(len(feed))[0]["rows"]
    if expected and not m.is_packed and "c_mask" not in m.made:
        first = m.expected[0] if m.batch_rows else m.expected[:1]
        assert feed.origins(0)["_rowid"].to_pylist() == [row["id"] for row in first], m.calls
        shown = re.findall(r"_rowid (\d+)<", feed.show()._repr_html_())
        assert list(map(int, shown)) == [row["id"] for row in first], m.calls
    if not m.has_form and not m.made & {"image", "video"}:
        found = feed.to_arrow().read_all().to_pylist()
        assert found == [{name: row[name] for name in m.names} for row in rows], m.calls
        assert feed.head(3).to_pylist() == found[:3], m.calls
    if "id" in m.names and not m.has("mix", "split", "repeat") and m.batch_rows in (0, 2):
        _check_statistics(m, [row["id"] for row in rows])


def _check_statistics(m, keys):
    if any(call[2].get("drop_remainder") for call in m.calls if call[0].startswith("batch")):
        return  # Those rows count, since another epoch has them.
    assert m.feed.value_counts("id") == Counter(keys), m.calls
    found = m.feed.summary("id")["id"]
    assert (found["count"], found["max"]) == (len(keys), max(keys, default=None)), m.calls


def check_writing(m, path, name):
    """Writes a column of what the chain gives, if its rows are the table's, and reads that back."""
    others = "pack", "mix", "resample", "repeat", "take", "skip", "shard"
    drops = any(call[2].get("drop_remainder") for call in m.calls if call[0].startswith("batch"))
    if not m.batch_rows or m.has(*others) or drops:
        return m.refuses("write_columns", name, len, match="rows once|call batch|drop_remainder")
    column = m.rng.choice(m.names)
    count = m.feed.write_columns(name, lambda batch: list(map(repr, plain(batch[column]))))
    table = lance.dataset(path).to_table()
    found = table[name].to_pylist() if count else [None] * len(table)
    expected = {row["id"]: repr(row[column]) for row in flat(m.expected)}
    if not m.has("split"):  # whose rows then go by their ids
        assert found == [expected.get(key) for key in range(len(table))], m.calls
        assert count == len(expected)
    return count


def check_following(table, seed):
    """A random chain over a table that changes at each of several resumes, on any hosts."""
    rng = random.Random(seed)
    weights = rng.choice([None, None, {"a": 2, "b": 0}])
    shuffles, splits = rng.random() < 0.7, rng.random() < 0.3
    budget = {"bucket_by": "tokens", "boundaries": [2, 9], "budget": 16}
    by = rng.choice([{}, {}, {"group_by": "group"}, budget, {"bucket_by": "score"}])
    way = rng.choice(["once", "batches repeat", *([] if by else ["rows repeat", "mix"])])
    by = by | {"pad_remainder": rng.choice([False, "repeat"])}

    def chain(least, size):
        rows = table.feed().with_columns({"points": "score * 2"}).filter(f"points >= {least}")
        rows = rows.random_split([0.8, 0.2])[0] if splits else rows
        rows = rows.resample(weights, by="group") if weights else rows
        whole = Counter(ids(rows.select("id").epoch(0)))
        rows = rows.shuffle(seed=seed) if shuffles else rows
        rows = {"rows repeat": rows.repeat, "mix": lambda: lancefeed.mix([rows], [1])}.get(
            way, lambda: rows
        )()
        batches = rows.batch(size, **by)
        return (batches.repeat() if way == "batches repeat" else batches).epoch(seed % 3), whole

    def read(feed, steps):
        hosts = rng.choice([1, 2])
        parts = zip(
            *(elements(feed.take(steps).split(hosts, at)) for at in range(hosts)), strict=True
        )
        return [
            [key for p in step for at, key in enumerate(p["id"]) if p.get("_valid", [1] * 99)[at]]
            for step in parts
        ]

    state, given, least = None, Counter(), 0
    for leg in range(4):
        feed, whole = chain(least, rng.choice([2, 4]))
        left, resumed = whole - given, feed.resume(state, follow=True, allow_changes=True)
        batches = read(resumed, len(resumed) if way == "once" else left.total())
        ends = np.cumsum([0, *map(len, batches)])
        steps = int(ends.searchsorted(left.total(), "right")) - 1
        rest = Counter(flat(batches[:steps]))
        assert rest <= left and Counter(flat(batches[: steps + 1])) >= left, (seed, leg)
        assert steps == len(batches) or way != "once"
        step = rng.randint(0, steps // 2)
        resumed = feed.resume(state, follow=True, allow_changes=True)  # whose pass is not over
        state = json.loads(json.dumps(resumed.state(step)))
        assert read(feed.resume(state), 2) == batches[step : step + 2] or not left
        given += Counter(flat(batches[:step]))
        assert resumed.consumed(step)[0]["rows"] == given.total()
        least = rng.choice([least, least, 0, 2, 4])
        table.change(rng)


def check_following_by_class(tables, seed):
    """A mix in batches of one class, whose weights, sources and tables change at each resume.

    Each class of each source must give all its rows before it gives one again.
    """
    rng = random.Random(seed)
    budget = {"bucket_by": "tokens", "boundaries": [2, 6, 9], "budget": 18}
    by, shuffles = rng.choice([budget, {"group_by": "group"}]), rng.random() < 0.7
    doubled = "b" if "group_by" in by and rng.random() < 0.5 else None

    def class_of(row):
        return (
            row["group"] if "group_by" in by else int(np.searchsorted([2, 6], len(row["tokens"])))
        )

    def chain(weights):
        sources = {name: each.feed() for name, each in tables.items()}
        if doubled:
            sources = {
                name: each.resample({doubled: 2}, by="group") for name, each in sources.items()
            }
        sources = {
            name: each.shuffle(seed=seed) if shuffles else each for name, each in sources.items()
        }
        return lancefeed.mix(sources, weights, source_column="source").batch(
            rng.choice([2, 4]), **by
        )

    def end_if_whole(name, kind):
        keys = (key for key, row in tables[name].rows.items() if class_of(row) == kind)
        if all(given[name, kind][key] == 1 + (kind == doubled) for key in keys):
            given[name, kind].clear()

    state, given, totals = None, defaultdict(Counter), Counter()  # by source and class
    for _ in range(5):
        weights = {name: rng.choice([0, 1, 3, 3]) or at == 0 for at, name in enumerate(tables)}
        feed, steps = chain({k: int(w) for k, w in weights.items()}), rng.choice([0, 3, 9, 25])
        resumed = feed.resume(state, follow=True, allow_changes=True)
        batches = elements(resumed.take(steps + 4))
        for name, kind in given:
            if weights[name]:
                end_if_whole(name, kind)
        for batch in batches[:steps]:
            for key, source in zip(batch["id"], batch["source"], strict=True):
                name = list(tables)[source]
                kind = class_of(tables[name].rows[key])
                given[name, kind][key] += 1
                totals[name] += 1
                assert given[name, kind][key] <= 1 + (kind == doubled), (seed, name, key)
                end_if_whole(name, kind)
        resumed = feed.resume(state, follow=True, allow_changes=True)
        assert +Counter({k: each["rows"] for k, each in resumed.consumed(steps).items()}) == totals
        state = json.loads(json.dumps(resumed.state(steps)))
        halves = [elements(feed.resume(state).take(4).split(2, at)) for at in range(2)]
        assert [a["id"] + b["id"] for a, b in zip(*halves, strict=True)] == [
            b["id"] for b in batches[steps:]
        ]
        for name in rng.sample(list(tables), rng.randrange(3)):
            tables[name].change(rng)


def check_framework(framework, uri, counting_uri, seeds):
    """Gives the calls that it has tried."""
    counting, tried = lancefeed.Feed(counting_uri), set()
    for seed in range(
        len(seeds) + 50
    ):  # The further ones are only for calls that are still untried.
        if seed not in seeds and sorted(tried) == FRAMEWORKS[framework]:
            break
        m = random_chain(uri, counting, seed)
        is_ragged = "tokens" in m.names and not m.is_packed
        is_ragged &= not any(call[0] == "pad" for call in m.calls)
        ways = {"to_tf": m.feed.to_tf}
        if framework == "torch":
            ways = {"to_torch": m.feed.to_torch}
            ways |= {"to_dataloader": m.feed.to_dataloader} if m.batch_rows else {}
        elif framework == "jax":
            ways = {} if is_ragged or m.has("with_history") else {"to_jax": m.feed.to_jax}
        elif is_ragged and m.batch_rows:
            ways = {"to_sparse": lambda m=m: m.feed.to_sparse("tokens").to_tf()}
        for name, way in ways.items() if seed in seeds or {*ways} - tried else ():
            assert list(map(_plain, way())) == as_elements(m), (name, m.calls)
            tried.add(name)
    return sorted(tried)


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if hasattr(value, "dense_shape"):
        value = tf.RaggedTensor.from_sparse(value)
    return plain(value)


READING = {"state", "resume", "consumed", "origins", "stats", "explain", "to_arrow", "epoch"}
READING |= {
    "show",
    "schema",
    "version",
    "num_rows",
    "fingerprint",
    "summary",
    "value_counts",
    "head",
}
WRITING = {"write_columns"}
FRAMEWORKS = {
    "tensorflow": ["to_sparse", "to_tf"],
    "torch": ["to_dataloader", "to_torch"],
    "jax": ["to_jax"],
}
