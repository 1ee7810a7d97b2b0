"""Each adapter gives what the plain model does."""

import pytest

from support import model
from support.processes import REPOSITORY, run_with

CODE = """
    import sys
    sys.path.insert(0, sys.argv.pop())
    from support.model import check_framework
    print(*check_framework(*sys.argv[1:], range(16)))
"""


@pytest.mark.parametrize("framework", model.FRAMEWORKS)
def test_random_chains(framework, write, worker):
    uris = [f"{worker.url}/{write(table)}" for table in model.tables()]
    tried = run_with(framework, CODE, framework, *uris, REPOSITORY / "tests")
    assert tried.split() == model.FRAMEWORKS[framework]
