"""Jobs of one process or two, as torchrun starts them."""

import json
import os
import subprocess

from support.forks import PRELOADS, Child
from support.processes import REPOSITORY, free_port


def last_lines(count, *argv, framework="transformers"):
    """The JSON that each of that many processes prints last."""
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    env |= {"MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    envs = [env | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"] if count == 2 else [None]
    options = {"preload": PRELOADS[framework], "cwd": REPOSITORY / "tests"}
    group = [Child(*argv, env=env, stdout=subprocess.PIPE, **options) for env in envs]
    try:
        printed = [each.communicate(120)[0] for each in group]
    finally:
        for each in group:
            each.kill()
    assert [each.returncode for each in group] == [0] * count
    return [json.loads(text.splitlines()[-1]) for text in printed]
