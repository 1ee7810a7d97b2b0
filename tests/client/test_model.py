"""Random chains of every public call agree with a plain model, whatever a cache holds."""

from collections import Counter

import pytest

import lancefeed
from support import functions, loops, model, shop  # noqa: F401 (it registers the functions)
from support.growing import Growing
from support.processes import WorkerProcess
from support.tables import numbered
from support.tiers import sized

SEEDS = range(sized(100, long=200))


def test_no_public_call_is_missing_from_the_model():
    public = {name for name in dir(lancefeed.Feed) if not name.startswith("_")} | {"mix"}
    in_frameworks = {call for calls in model.FRAMEWORKS.values() for call in calls}
    in_chains = {*model.CLAUSES, *model.STAGES, *model.FORMS}
    assert public == {*in_chains, *model.READING, *model.WRITING, *in_frameworks}


@pytest.fixture
def caching(root, tmp_path):
    started = WorkerProcess(root, "--transforms", "support.functions", "--cache-dir", tmp_path)
    yield started
    started.kill()


def test_random_chains_on_a_cold_and_a_warm_cache(write, root, caching):
    name, counting = map(write, model.tables())
    counting, called, by_fingerprint = lancefeed.Feed(root / counting), Counter(), {}
    for seed in SEEDS:
        chain = model.random_chain(f"{caching.url}/{name}", counting, seed)
        model.check_reading(chain)  # its first read fills the cache, and the later ones use it
        called.update(call[0] for call in chain.calls)
        called["anew"] += chain.is_anew
        if "id" in chain.names and not any(call[0] == "split" for call in chain.calls):
            order = [element["id"] for element in model.as_elements(chain)]
            assert by_fingerprint.setdefault(chain.feed.fingerprint, order) == order
    others = "anew", "group_by", "budget"
    every = (*model.CLAUSES, *model.STAGES, *model.FORMS, *others)
    assert [call for call in every if called[call] < 3] == []
    assert caching.metric("disk_cache_hit_bytes_total") > 0


def test_random_chains_write_their_values_beside_the_right_rows(write, root):
    table, counting = model.tables()
    counting, written = lancefeed.Feed(root / write(counting)), 0
    for seed in range(sized(40, long=200)):
        chain = model.random_chain(path := root / write(table), counting, seed)
        written += bool(model.check_writing(chain, path, "written"))
    assert written > 3


@pytest.mark.parametrize("seed", range(sized(10, long=40)))
def test_random_chains_on_a_table_that_changes(tmp_path, seed):
    model.check_following(Growing(tmp_path / "rows", 40), seed)


@pytest.mark.parametrize("seed", range(sized(5, long=40)))
def test_random_changes_to_a_mix_that_is_batched_by_class(tmp_path, seed):
    tables = {name: Growing(tmp_path / name, rows) for name, rows in {"a": 30, "b": 11}.items()}
    model.check_following_by_class(tables, seed)


@pytest.mark.parametrize("seed", range(sized(5, long=40)))
def test_features_from_other_rows_equal_those_of_pandas(tmp_path, seed):
    shop.check_shop(tmp_path, seed)


def test_random_training_loops_equal_the_unbroken_run_or_raise(write, root):
    path = root / write(numbered(loops.ROWS))
    refused = [loops.check_program(path, seed) for seed in range(sized(80, long=600))]
    assert 0 < sum(refused) < len(refused) / 6
