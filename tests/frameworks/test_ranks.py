"""Two ranks of each framework."""

import lance
import pytest

import lancefeed
from support.arrays import ids
from support.processes import free_port, start_program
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


def test_only_hosts_that_share_batches_are_paired_and_a_restart_starts_anew(tmp_path):
    lance.write_dataset(numbered(16), tmp_path / "en/train")
    port = free_port()
    agent = start_program("frameworks/torchrun_store", port, framework="torch")
    try:
        for seed, rows in enumerate([32, 48], 1):
            for start in range(32 * (seed - 1), rows, 16):
                lance.write_dataset(numbered(16, start), tmp_path / "de/train", mode="append")
            ranks = last_lines(2, "frameworks/torch_hosts", tmp_path, port, seed, framework="torch")
            assert [each["own table"] for each in ranks] == [16, rows]
            assert sorted(ranks[0]["shared"] + ranks[1]["shared"]) == list(range(rows))
            assert [each["fold"] for each in ranks] == [list(range(n, rows, 2)) for n in (0, 1)]
            assert [each["without a store"] for each in ranks] == [rows // 2] * 2
    finally:
        agent.kill()
