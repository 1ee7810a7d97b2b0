"""Under each trainer, a run that is resumed gets the batches of one that was never stopped."""

import json
import os
import re
import shutil
import subprocess
import sys

import lance
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import flat, ids
from support.forks import PRELOADS, Child
from support.processes import REPOSITORY, free_port, run_fresh, run_program, wait_until
from support.ranks import last_lines
from support.tables import numbered
from support.tiers import sized


@pytest.fixture(scope="module")
def uri(write, worker):
    return f"{worker.url}/{write(numbered(64))}"


@pytest.mark.parametrize("trainer", ["lightning", "accelerate", "transformers"])
def test_a_resumed_run_gets_the_whole_runs_batches(trainer, uri, tmp_path):
    whole = ids(lancefeed.Feed(uri).shuffle(seed=1).batch(8).repeat(3))
    command = "frameworks/resumed_trainers", trainer, uri
    jobs = [(2, [tmp_path / "two"]), (1, [tmp_path / "one", tmp_path / "two"])]
    for processes, folders in sized(jobs[:1], long=jobs):
        hosts = last_lines(processes, *command, *folders)
        assert len(hosts[0]) >= sized(6, long=8)
        for run in hosts[0]:
            batches = [flat(parts) for parts in zip(*(each[run] for each in hosts), strict=True)]
            assert batches == whole[int(run.split()[-1]) :], run


def test_two_processes_lose_no_row_in_training_or_evaluation(write, worker, tmp_path):
    uri = f"{worker.url}/{write(numbered(16))}"
    for found in last_lines(2, "frameworks/trainer_uneven_rows", uri, tmp_path):
        for rows in (9, 14, 16):
            assert found[str(rows)] == [list(range(0, 2 * rows, 2)), pytest.approx((rows - 1) / 2)]
        assert found["weight"] == 1 - (0 + 1 + 2 + 3) / 4 - 4  # row 4 has no partner
        assert found["gathered"] == [list(range(8)), [8]]


def test_a_packed_batchs_loss_is_that_of_its_documents_alone(write, worker, tmp_path):
    tokens = [list(range(3 + n, 6 + 2 * n)) for n in range(8)]
    table = pa.table({"tokens": tokens, "text": ["é"] * 8, "label": [1] * 8})
    printed = run_program(
        "frameworks/packed_gpt2", f"{worker.url}/{write(table)}", tmp_path, framework="transformers"
    )
    assert printed.endswith("True\n")


def test_the_stock_trainer_and_lightning_stay_exact_over_to_torch(uri, tmp_path):
    whole = ids(lancefeed.Feed(uri).shuffle(seed=1).batch(8).repeat(3))
    assert last_lines(1, "frameworks/stock_trainers", uri, tmp_path) == [[whole, whole[11:]] * 2]


def test_the_docstrings_examples_run(tmp_path):
    printed = run_program("frameworks/docstrings", tmp_path, framework="transformers")
    assert printed.count("checked") == 4


def test_the_manuals_recipes_run(start_worker, tmp_path):
    lance.write_dataset(
        pa.table({"stars": [1] * 2048, "tokens": [[3]] * 2048}), tmp_path / "reviews"
    )
    lance.write_dataset(pa.table({"tokens": [[3] * 99] * 9}), tmp_path / "web")
    url, page = (
        start_worker(root=tmp_path).url,
        (REPOSITORY / "docs/guides/frameworks.md").read_text(),
    )
    recipes = re.findall(r"```python\n(# With .*?)```", re.sub("grpc://[^/]*", url, page), re.S)
    printed = run_program("frameworks/recipes", tmp_path, *recipes, framework="transformers")
    assert re.findall(r"^steps (\d+)", printed, re.M) == ["3", "6", "1024", "1024", "1024"]


@pytest.mark.slow
def test_the_fine_tune_is_killed_and_ends_where_a_whole_run_does(tmp_path):
    def start(name):
        script, preload = REPOSITORY / "examples/fine_tune.py", PRELOADS["transformers"]
        return Child(script, tmp_path / name, "--steps", 4, preload=preload, stdout=subprocess.PIPE)

    killed = start("parted")
    wait_until(lambda: list(tmp_path.glob("parted/run/checkpoint-2/trainer_state.json")), 120)
    killed.kill()
    killed.communicate()
    assert not (tmp_path / "parted/run/checkpoint-4").exists()
    printed = [start(name).communicate()[0].splitlines()[-1] for name in ("parted", "whole")]
    shutil.rmtree(tmp_path)
    assert printed[0] == printed[1] and printed[0].startswith("held-out loss")


def test_loaders_and_trainers_follow_a_table_and_take_a_budget(tmp_path):
    ((*runs, widths),) = last_lines(1, "frameworks/trainer_follows", tmp_path)
    assert [[sorted(run[:61]), sorted(run[61:])] for run in runs] == [[list(range(61))] * 2] * 2
    assert widths == list(range(10))


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["transformers", "accelerate", "lightning"])
def test_deepspeed_trains_on_what_any_engine_would(trainer, uri, tmp_path, monkeypatch):
    def run(name):
        printed = run_fresh("frameworks/deepspeed_runs", name, uri, tmp_path, free_port())
        return json.loads(printed.splitlines()[-1])

    tools = [f"{sys.prefix}/deepspeed/bin", os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(tools))
    if trainer == "transformers":
        assert run(trainer) == pytest.approx(run("plain"), rel=1e-3)
    else:
        assert run(trainer) == ids(lancefeed.Feed(uri).shuffle(seed=1).batch(8))
