import json
import os
import re

import pyarrow as pa
import pytest

import lancefeed
from support import loops
from support.arrays import ids
from support.column_cases import CASES, table_of
from support.processes import free_port, run_program
from support.tables import numbered


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_data_loader_keeps_the_order_with_any_workers(write, worker, method):
    uri = f"{worker.url}/{write(numbered(70))}"
    feed = lancefeed.Feed(uri).shuffle(seed=1).batch(8)
    expected = [ids(feed.epoch(epoch)) for epoch in range(3)]
    found = json.loads(run_program("frameworks/torch_workers", uri, method, framework="torch"))
    assert found == dict.fromkeys(["None", method, "stateful"], expected)


def test_every_type_crosses_from_a_forked_worker_that_reads_a_path(write, root):
    table = table_of(CASES).append_column("id", pa.array(range(3)))
    types, rows = run_program(
        "frameworks/torch_types", root / write(table, data_storage_version="2.2"), framework="torch"
    ).splitlines()
    assert types == "torch.bfloat16 torch.uint64 torch.int64"
    assert rows == "torch.Size([]) 3"


@pytest.mark.slow
def test_two_processes_train_stop_and_resume_on_one(digits_uri, run_hosts, tmp_path):
    def train(processes, steps, name):
        env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        env |= {"WORLD_SIZE": str(processes)}
        flags = [digits_uri, tmp_path / name, "--steps", steps]
        hosts = [(flags, env | {"RANK": str(rank)}) for rank in range(processes)]
        found = re.search(r"loss (\S+), weights (\S+)", run_hosts("torch_ddp.py", hosts, "torch"))
        return list(map(float, found.groups()))

    train(2, 33, "parted")
    resumed, whole = train(1, 27, "parted"), train(1, 60, "whole")
    assert resumed == pytest.approx(whole, abs=2e-3) and whole[0] < 0.7


def test_a_loaded_state_holds_for_its_own_pass_alone(write, worker):
    assert (
        run_program(
            "frameworks/torch_loaded_states",
            f"{worker.url}/{write(numbered(70))}",
            framework="torch",
        )
        == "done\n"
    )


def test_each_pass_is_the_next_epoch_and_a_peek_is_none(write, worker):
    uris = [f"{worker.url}/{write(numbered(rows))}" for rows in (70, loops.ROWS)]
    assert run_program("frameworks/torch_passes", *uris, framework="torch") == "done\n"
