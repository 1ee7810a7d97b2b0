import json
import os
import re

import pyarrow as pa
import pytest

import lancefeed
from support.arrays import ids
from support.processes import free_port, run_program
from support.tables import numbered


def test_batches_reach_the_devices_and_what_jax_cannot_hold_is_refused(write, worker):
    uri = f"{worker.url}/{write(numbered(20).append_column('large', pa.array([2**40] * 20)))}"
    found, *errors = run_program("frameworks/jax_devices", uri, framework="jax").splitlines()
    assert json.loads(found) == ids(lancefeed.Feed(uri).shuffle(seed=1).batch(4).epoch(1))
    for error, part in zip(errors, ["no strings", "use pad", "jax_enable_x64"], strict=True):
        assert part in error


@pytest.mark.slow
def test_two_processes_train_stop_and_resume_on_one(digits_uri, run_hosts, tmp_path):
    def train(processes, steps, name):
        flags = [digits_uri, tmp_path / name, "--steps", steps, "--hosts", processes]
        flags += ["--coordinator", f"127.0.0.1:{free_port()}"]
        hosts = [([*flags, "--host", host], os.environ) for host in range(processes)]
        found = re.search(r"loss (\S+), weights (\S+)", run_hosts("jax_hosts.py", hosts, "jax"))
        return list(map(float, found.groups()))

    train(2, 33, "parted")
    resumed, whole = train(1, 27, "parted"), train(1, 60, "whole")
    assert resumed == pytest.approx(whole, abs=2e-3) and whole[0] < 0.7


def test_ctrl_c_inside_next_loses_and_repeats_nothing(write, root):
    printed = run_program(
        "frameworks/jax_interrupted", root / write(numbered(200)), framework="jax"
    )
    assert json.loads(printed) == list(range(200))
