import subprocess
import sys

import pytest

from support.processes import REPOSITORY


@pytest.fixture
def run_hosts():
    """Runs an example once for each (flags, environment), side by side. Gives one output."""
    started = []

    def run(example, hosts):
        command = [sys.executable, REPOSITORY / "examples" / example]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        group = [
            subprocess.Popen([*command, *map(str, flags)], env=env, **pipes) for flags, env in hosts
        ]
        started.extend(group)
        outputs = [each.communicate(timeout=180)[0] for each in group]
        assert [each.returncode for each in group] == [0] * len(group), outputs
        return outputs[0]

    yield run
    for each in started:
        each.kill()
