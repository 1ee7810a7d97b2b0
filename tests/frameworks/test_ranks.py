"""Two ranks of each framework."""

import lance
import pytest

import lancefeed
from support.arrays import ids
from support.processes import free_port
from support.ranks import last_lines
from support.tables import numbered


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_ranks_agree_on_the_version_and_the_chain_and_resume_together(framework, tmp_path):
    path = tmp_path / "rows"
    lance.write_dataset(numbered(40), path)
    whole = ids(lancefeed.Feed(path).shuffle(seed=1).batch(8))
    program = f"frameworks/{framework}_ranks"
    first, second = last_lines(2, program, path, free_port(), framework=framework)
    assert sorted(first["rows"] + second["rows"]) == list(range(40))
    assert first["refusal"] is None and "another one has another filter" in second["refusal"]
    assert [a + b for a, b in zip(first["steps"], second["steps"], strict=True)] == whole
