import subprocess

import pytest

from support.forks import PRELOADS, Child
from support.processes import REPOSITORY


@pytest.fixture
def run_hosts():
    """Runs an example once for each (flags, environment), side by side. Gives one output."""
    started = []

    def run(example, hosts, framework):
        script = REPOSITORY / "examples" / example
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        options |= {"preload": PRELOADS[framework]}
        group = [Child(script, *flags, env=env, **options) for flags, env in hosts]
        started.extend(group)
        outputs = [each.communicate(timeout=90)[0] for each in group]
        assert [each.returncode for each in group] == [0] * len(group), outputs
        return outputs[0]

    yield run
    for each in started:
        each.kill()
