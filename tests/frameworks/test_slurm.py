"""deploy/slurm, on a real Slurm."""

import json
import os
import re
from pathlib import Path

import lance
import psutil
import pytest

from support import slurm
from support.processes import wait_until
from support.tables import numbered

REPOSITORY = Path(__file__).parents[2]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="Slurm's daemons need root"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm.Cluster(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.mark.parametrize(
    ("root", "ending", "state"),
    [
        ("my tables", "finish", "COMPLETED"),
        ("my tables", "fail", "FAILED"),
        ("my tables", "hang", "CANCELLED"),
        ("no such folder", "hang", "FAILED"),
    ],
)
def test_workers_and_trainers_start_and_end_together(cluster, tmp_path, root, ending, state):
    lance.write_dataset(numbered(400), tmp_path / "my tables/rows")
    program = REPOSITORY / "tests/programs/frameworks/slurm_ranks.py"
    job = cluster.run(
        *("sbatch", "--parsable", "--exclusive", "--mem=8000", "--export=ALL,RANKS_PER_NODE=2"),
        *(REPOSITORY / "deploy/slurm/train.sh", root, program, ending),
        cwd=tmp_path,
    ).stdout.strip()

    def state_now():
        return re.search(r"JobState=(\w+)", cluster.run("scontrol", "show", "job", job).stdout)[1]

    if state == "CANCELLED":
        wait_until(lambda: len(list(tmp_path.glob("rank-*"))) == 2, 120)
        cluster.run("scancel", job)
    wait_until(lambda: state_now() not in ("PENDING", "RUNNING", "COMPLETING"), 120)
    log = (tmp_path / f"slurm-{job}.out").read_text()
    assert state_now() == state, log
    left = [each.name() for each in psutil.Process(cluster.daemons.pid).children(recursive=True)]
    assert all(name == "sh" or name.startswith("slurm") for name in left), left
    assert not list(tmp_path.glob(".lancefeed-*"))
    if root == "my tables":
        first, second = (json.loads(file.read_text()) for file in tmp_path.glob("rank-*"))
        assert sorted(first["ids"] + second["ids"]) == list(range(400))
        assert first["refuses others"] and len(first["token"]) == 64 and first["token"] not in log
