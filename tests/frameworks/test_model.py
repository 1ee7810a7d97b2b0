"""PyTorch and JAX get what the plain model says, and go on from states of every format."""

import pytest

from support import model
from support.processes import run_program


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_random_chains_and_stored_states(framework, write, worker):
    uris = [f"{worker.url}/{write(table)}" for table in model.tables()]
    tried = run_program("frameworks/same_as_feed", framework, *uris, framework=framework)
    assert tried.split() == model.FRAMEWORKS[framework]
