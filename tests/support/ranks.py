"""Jobs of one process or two, as torchrun starts them."""

import json
import os
import subprocess

from support.processes import free_port, start_program


def last_lines(count, program, *arguments, framework="transformers"):
    """The JSON that each of that many processes of the program prints last."""
    env = os.environ | {"MASTER_ADDR": "127.0.0.1"}
    env |= {"MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    envs = [env | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"] if count == 2 else [None]
    options = {"framework": framework, "stdout": subprocess.PIPE}
    group = [start_program(program, *arguments, env=env, **options) for env in envs]
    try:
        printed = [each.communicate(120)[0] for each in group]
    finally:
        for each in group:
            each.kill()
    assert [each.returncode for each in group] == [0] * count
    return [json.loads(text.splitlines()[-1]) for text in printed]
