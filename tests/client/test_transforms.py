"""Users' functions on the workers."""

import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import lancefeed
from support import functions  # it registers them for embedded workers too
from support.arrays import elements, flat, ids
from support.processes import uri_of, wait_until
from support.tables import numbered

FLAGS = "--transforms", "support.functions"


@pytest.fixture(scope="module")
def name(write):
    return write(numbered(400))


@pytest.fixture(params=["worker", "path"])
def rows(request, name, worker, root):
    return lancefeed.Feed(f"{worker.url if request.param == 'worker' else root}/{name}")


def test_new_columns_are_known_at_the_call(rows):
    made = rows.filter("id > 8").transform("letters", offset=np.int64(1))
    assert made.schema.names == ["id", "text", "tokens", "letters"]
    pairs = made.take(2).pad({"letters": 6}).as_supervised("letters", "id").batch(2)
    assert elements(pairs)[0] == (
        [[*(c + 1 for c in b"row 9"), 0], [c + 1 for c in b"row 10"]],
        [9, 10],
    )


def test_only_the_columns_needed_are_read(write, start_worker):
    table = numbered(200).append_column("big", pa.array([os.urandom(100_000) for _ in range(200)]))
    worker = start_worker(*FLAGS)
    feed = lancefeed.Feed(f"{worker.url}/{write(table)}").transform("text_length").select("length")
    iter(feed)
    feed.explain()  # a plan brings the metrics up to date
    before = worker.metric("storage_bytes_total")
    assert len(elements(feed)) == 200
    feed.explain()
    assert before > 0 and worker.metric("storage_bytes_total") - before < 100_000


def test_a_rows_seed_follows_from_the_shuffles_seed_and_its_epoch(rows):
    def seeds(feed):
        return {i: s for b in elements(feed) for i, s in zip(b["id"], b["seed"], strict=True)}

    made = rows.transform("seeded")
    first, second = (seeds(made.shuffle(seed=3).batch(64).epoch(epoch)) for epoch in (0, 1))
    assert len({*first.values(), *second.values()}) == 800
    assert seeds(made.shuffle(seed=3).batch(10).repeat(2).skip(40)) == second
    part = seeds(
        rows.filter("id > 99").transform("seeded").shuffle(seed=3).batch(8).split(4, 1).epoch(1)
    )
    assert len(part) > 70 and part.items() <= second.items()
    assert seeds(made.shuffle(seed=4).batch(64)) != first
    assert seeds(made.batch(400).epoch(0)) != seeds(made.batch(400).repeat(2).skip(1))


@pytest.mark.parametrize("size", [2, 50])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "failed: ConnectionError"),
        ("rows", r"gave \d+ rows for"),
        ("schema", "changed its schema"),
    ],
)
def test_a_fault_fails_its_own_step(rows, fault, message, size, caplog):
    iterator = iter(rows.transform("faulty", fault=fault, at=201).batch(size))
    found = [next(iterator)["id"].tolist() for _ in range(201 // size)]
    with pytest.raises(ValueError, match=f"transform 'faulty' {message}"):
        next(iterator)
    found += [batch["id"].tolist() for batch in iterator]
    assert flat(found) == [row for row in range(400) if row // size != 201 // size]
    assert "retrying" not in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.transform("tokenize"), "no transform 'tokenize'.*'letters'.*'seeded'"),
        (lambda f: f.transform("letters", colum="text"), "'letters' failed: TypeError"),
        (lambda f: f.transform("letters", column=print), "must be JSON values"),
        (lambda f: f.transform(functions.letters), "given by the name"),
        (lambda f: f.pad({"tokens": 3}).transform("letters"), "put it before"),
        (lambda f: f.transform("seeded").select({"x": "seed + 1"}), "SQL and nested fields go"),
        (
            lambda f: f.select({"seed": "id"}).select("id").transform("seeded").filter("seed > 1"),
            "made on the worker",
        ),
    ],
)
def test_a_mistake_raises_at_its_call(rows, call, message):
    with pytest.raises(ValueError, match=message):
        call(rows)


def test_versions_are_never_mixed(start_worker, worker, name):
    newer = start_worker(*FLAGS, env={"FUNCTIONS_VERSION": "2"})
    with pytest.raises(ValueError, match="install the same one on all"):
        feed = lancefeed.Feed(uri_of([worker, newer], name)).transform("letters")
        list(feed), list(feed)
    old, new = (lancefeed.Feed(f"{w.url}/{name}").transform("letters") for w in (worker, newer))
    assert old.fingerprint != new.fingerprint
    with pytest.raises(ValueError, match="version of transform 'letters': '1' there, '2' here"):
        new.resume(old.state(1))


@pytest.mark.slow
def test_one_trainer_keeps_eight_workers_busy(write, start_worker):
    name = write(pa.table({"id": range(1), "x": [bytes(17 << 20)]}))  # a piece is one row
    with ThreadPoolExecutor(8) as pool:
        workers = list(pool.map(lambda _: start_worker(*FLAGS), range(8)))
    feed = lancefeed.Feed(uri_of(workers, name)).transform("slow", seconds=1)
    calls = []

    def at_once(time):
        return len({each["process"] for each in calls if each["started"] <= time < each["ended"]})

    for call in feed.repeat().take(160):  # on a busy machine, some are late to start
        calls.append({name: call[name] for name in ("process", "started", "ended")})
        if (most := max(at_once(each["started"]) for each in calls)) == 8:
            break
    assert most == 8


def test_steady_results_are_kept_by_version_and_arguments(name, root, start_worker, tmp_path):
    def read(place, epoch, add=1000):
        rows = lancefeed.Feed(f"{place}/{name}").transform(
            "steady", log=str(tmp_path / "log"), add=add
        )
        chain = rows.transform("seeded").select(["id", "steady", "seed"]).shuffle().batch(400)
        iter(chain := chain.epoch(epoch))
        (tmp_path / "log").write_text("")
        (batch,) = elements(chain)
        return batch, len((tmp_path / "log").read_text())

    worker = start_worker(*FLAGS, "--cache-dir", tmp_path / "cache")
    (first, _), (second, runs) = read(worker.url, 0), read(worker.url, 1)
    assert (first, second) == (read(root, 0)[0], read(root, 1)[0]) and runs == 0
    assert set(first["steady"]) == set(second["steady"]) and not set(first["seed"]) & set(
        second["seed"]
    )
    assert read(worker.url, 0, add=2000)[0]["steady"] == [each + 1000 for each in first["steady"]]
    size = worker.metric("disk_cache_bytes")
    newer = start_worker(*FLAGS, "--cache-dir", tmp_path / "cache", env={"FUNCTIONS_VERSION": "2"})
    read(newer.url, 0)
    wait_until(lambda: newer.metric("disk_cache_bytes") > size + 3200)
    rows = lancefeed.Feed(f"{worker.url}/{name}").transform("steady", log=str(tmp_path / "log"))
    steps, failed = iter(rows.shuffle().batch(50)), []
    for step in elements(lancefeed.Feed(root / name).shuffle().batch(50)):
        try:
            assert next(steps)["id"].tolist() == step["id"]
        except ValueError:
            failed.append(77 in step["id"])
    assert failed == [True]


def test_a_failure_shows_its_line_to_the_trainer_and_in_the_log(write, start_worker, tmp_path):
    worker = start_worker("--transforms", "support.functions")
    feed = lancefeed.Feed(f"{worker.url}/{write(pa.table({'id': range(590, 1500)}))}")
    with pytest.raises(ValueError, match=r"at functions.py, line \d+ .in _rowid 10 ") as failure:
        list(feed.transform("inverse").batch(8))
    assert "1 / (key - 600)" in str(failure.value).partition("\n")[2]
    assert "\n    ZeroDivisionError: division by zero" in worker.log
    with pytest.raises(ValueError, match="KeyError") as failure:
        feed.transform("looked_up")
    assert "only its inputs" not in str(failure.value)


@pytest.mark.parametrize("is_served", [True, False])
def test_stats_name_the_slowest_function(write, worker, root, is_served):
    feed = lancefeed.Feed(f"{worker.url if is_served else root}/{write(pa.table({'id': [1, 2]}))}")
    assert feed.stats()["slowest_function"] is None
    assert len(list(feed.transform("napping").transform("inverse"))) == 2
    assert feed.stats()["slowest_function"] == "napping"
    assert feed.stats()["function_seconds"].keys() == {"napping", "inverse"}


def test_an_edited_function_is_not_served_its_old_results(write, start_worker, tmp_path):
    name, found = write(pa.table({"id": [1]})), []
    for factor in (2, 30):
        (tmp_path / "edited.py").write_text(
            "import lancefeed\n"
            f"FACTOR = {factor}\n"
            "@lancefeed.transform(version=1, cache=True)\n"
            "def scaled(batch, seeds):\n"
            "    return {'id': batch['id'].to_numpy() * FACTOR}\n"
        )
        flags = "--transforms", "edited", "--cache-dir", tmp_path / "cache"
        worker = start_worker(*flags, env={"PYTHONPATH": str(tmp_path)})
        found += ids(lancefeed.Feed(f"{worker.url}/{name}").transform("scaled"))
        assert list((tmp_path / "cache").rglob("*.rows"))
    assert found == [2, 30]


def test_sql_or_a_pack_after_work_on_the_workers_is_sent_before_it(write, worker):
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    table = pa.table({"id": [1], "image": [file.getvalue()], "tokens": [[1, 2]]})
    rows = lancefeed.Feed(f"{worker.url}/{write(table)}")
    with pytest.raises(ValueError, match=r"^'id\*2' is SQL.*go in a select\(\) before"):
        rows.transform("seeded").with_columns({"twice": "id*2"})
    with pytest.raises(ValueError, match=r"put it before decode_image\(\).*carry="):
        rows.decode_image("image", 4).pack("tokens", 8)
