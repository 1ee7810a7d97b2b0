import json
import os
from subprocess import PIPE, STDOUT

import numpy as np
import pytest

from support.forks import Child
from support.processes import REPOSITORY, free_port

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "score", "least"), [("digits", "accuracy:", 0.9), ("ranking", "last day:", 0.75)]
)
def test_a_keras_example_learns(name, score, least):
    script = REPOSITORY / f"examples/{name}.py"
    demo = Child(script, preload=("tensorflow",), stdout=PIPE, stderr=PIPE)
    printed, errors = demo.communicate()
    assert demo.returncode == 0, errors[-3000:]
    assert float(printed.rpartition(score)[2]) > least


def train_on_hosts(uri, flags_of_each):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in flags_of_each]}
    hosts = []
    for index, flags in enumerate(flags_of_each):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        env = {**os.environ, "TF_CONFIG": json.dumps(config if len(flags_of_each) > 1 else {})}
        command = [REPOSITORY / "examples/multi_worker.py", uri, *flags]
        hosts.append(Child(*command, preload=("tensorflow",), env=env, stdout=PIPE, stderr=STDOUT))
    try:
        return [host.communicate(timeout=180)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()


def test_two_hosts_reach_the_weights_that_one_does(digits_uri, tmp_path):
    alone, first, second = (tmp_path / f"{name}.npy" for name in ("alone", "first", "second"))
    outputs = train_on_hosts(digits_uri, [["--save", alone]])
    outputs += train_on_hosts(digits_uri, [["--save", first], ["--save", second]])
    assert all("epoch 1: 29 steps" in output for output in outputs), outputs
    assert np.abs(np.load(alone)).max() > 0.1
    for each in (first, second):
        np.testing.assert_allclose(np.load(each), np.load(alone), atol=1e-5)


def test_hosts_with_different_seeds_get_an_error(digits_uri):
    outputs = train_on_hosts(digits_uri, [["--seed", "1"], ["--seed", "2"]])
    assert any("they differ in seed" in output for output in outputs), outputs
    assert not any("epoch 0" in output for output in outputs)
