"""`lancefeed import` on Ray, and with the example's chat template."""

import json
import os
import sys

import lance
import pyarrow.parquet as pq

from support.processes import python
from support.sources import put
from support.tables import numbered


def test_ray_gives_the_same_table_though_a_node_is_killed(tmp_path):
    code = """
        import os, pathlib, sys, threading, time
        from ray.cluster_utils import Cluster
        from lancefeed._cli import main
        from lancefeed_server.importing import parts

        parts._MIN_PART_BYTES = 1
        small = {"object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
        quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
        head = {"num_cpus": 0, "include_dashboard": False, "_system_config": quick, **small}
        cluster, nodes = Cluster(initialize_head=True, head_node_args=head), {}
        try:
            for name in "ab":
                os.environ["NODE"] = name
                nodes[name] = cluster.add_node(num_cpus=1, **small)
            del os.environ["NODE"]

            def kill():
                waiting = pathlib.Path("calls/waiting")
                while not (waiting.exists() and (name := waiting.read_text())):
                    time.sleep(0.05)
                cluster.remove_node(nodes[name], allow_graceful=False)
                os.unlink("calls/closed")

            threading.Thread(target=kill, daemon=True).start()
            runs = {"ray": ["--ray", cluster.address], "local": ["--processes", "1"]}
            for dest, flags in runs.items():
                main(["import", "a.parquet", dest, *sys.argv[1:], *flags], standalone_mode=False)
        finally:
            cluster.shutdown()
    """
    pq.write_table(numbered(800), tmp_path / "a.parquet", row_group_size=100)
    put(tmp_path / "calls/closed", "")
    # With this file, Ray's head does not ask cloud metadata addresses where it is running.
    put(tmp_path / "ray_bootstrap_config.yaml", "provider: {type: local}")
    env = os.environ | {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    call = "gated=" + json.dumps({"folder": str(tmp_path / "calls"), "at": 450})
    flags = "--transforms", "support.functions", "--transform", call
    assert python(code, *flags, env=env, cwd=tmp_path).wait(200) == 0
    assert {file.read_text() for file in tmp_path.glob("calls/400-*")} == {"a", "b", ""}
    tables = [lance.dataset(tmp_path / name).to_table() for name in ("ray", "local")]
    assert tables[0] == tables[1] and tables[0]["id"].to_pylist() == list(range(800))
