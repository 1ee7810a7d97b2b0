import os
import re
import subprocess
import zlib

import pytest

import lancefeed
from support.forks import PRELOADS, Child
from support.processes import REPOSITORY, free_port

pytestmark = pytest.mark.slow

STEP = re.compile(r"step (\d+): batch (\w+), loss (\S+)")


def test_the_image_model_learns(run_hosts):
    printed = run_hosts("photos.py", [([], None)], "torch")
    assert float(printed.rpartition("accuracy:")[2]) > 0.9


def test_text_is_tokenised_on_the_worker(run_hosts):
    printed = run_hosts("tokenizing.py", [([], None)], None)
    assert len(re.findall(r"^\[(\d+, ){11}\d+\] .*\w", printed, re.M)) == 3


def test_a_language_model_is_killed_on_two_hosts_and_resumes_on_one(
    run_hosts, start_worker, tmp_path
):
    def hosts(count):
        env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        env |= {"WORLD_SIZE": str(count)}
        flags = ["train", url, "--checkpoint", str(tmp_path / "lm.pt"), "--steps", "14"]
        return [(flags, env | {"RANK": str(rank)}) for rank in range(count)]

    run_hosts("language_model.py", [(["prepare", tmp_path], None)], "torch")
    url, script = start_worker(root=tmp_path).url, REPOSITORY / "examples/language_model.py"
    pair = [
        Child(script, *flags, preload=PRELOADS["torch"], env=env, stdout=subprocess.PIPE)
        for flags, env in hosts(2)
    ]
    try:
        before = [STEP.match(pair[0].stdout.readline()).groups() for _ in range(4)]
    finally:
        for host in pair:
            host.kill()
            host.communicate()
    after = STEP.findall(run_hosts("language_model.py", hosts(1), "torch"))
    sources = [
        lancefeed.Feed(f"{url}/{name}").pack("tokens", 64, eos=50_256) for name in ("prose", "code")
    ]
    whole = lancefeed.mix([each.shuffle(seed=1) for each in sources], [7, 3]).batch(8).take(14)
    digests = [f"{zlib.crc32(batch['tokens']):08x}" for batch in whole]
    assert all(digests[int(step) - 1] == digest for step, digest, _ in before + after)
    assert 4 < int(after[0][0]) < int(after[-1][0]) == 14 and float(after[-1][2]) < float(
        before[0][2]
    )


def test_a_vision_language_model_learns_and_goes_on(run_hosts, tmp_path):
    def losses(steps):
        printed = run_hosts("vision_language.py", [([tmp_path, "--steps", steps], None)], "torch")
        return list(map(float, printed.rpartition("losses:")[2].split()))

    first, whole = losses("2"), losses("4")
    assert whole[:2] == first and len(whole) == 4 and whole[-1] < 0.8 * whole[0]
