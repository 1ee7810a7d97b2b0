"""`lancefeed import` on Ray."""

import json
import os
import sys

import lance
import pyarrow.parquet as pq
import pytest

from support.processes import start_program
from support.sources import put
from support.tables import numbered

pytestmark = pytest.mark.slow


def test_ray_gives_the_same_table_though_a_node_is_killed(tmp_path):
    pq.write_table(numbered(800), tmp_path / "a.parquet", row_group_size=100)
    put(tmp_path / "calls/closed", "")
    # With this file, Ray's head does not ask cloud metadata addresses where it is running.
    put(tmp_path / "ray_bootstrap_config.yaml", "provider: {type: local}")
    env = os.environ | {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    call = "gated=" + json.dumps({"folder": str(tmp_path / "calls"), "at": 450})
    flags = "--transforms", "support.functions", "--transform", call
    assert start_program("frameworks/import_on_ray", *flags, env=env, cwd=tmp_path).wait(200) == 0
    assert {file.read_text() for file in tmp_path.glob("calls/400-*")} == {"a", "b", ""}
    tables = [lance.dataset(tmp_path / name).to_table() for name in ("ray", "local")]
    assert tables[0]["inverse"][601].as_py() == 1
    assert tables[0] == tables[1] and tables[0]["id"].to_pylist() == list(range(800))
