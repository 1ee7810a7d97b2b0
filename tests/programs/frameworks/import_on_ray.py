"""Imports on two Ray nodes, of which it kills one, and adds a column. Then again without Ray."""

import os
import pathlib
import sys
import threading
import time

from ray.cluster_utils import Cluster

from lancefeed._cli import main
from lancefeed_server.writing.importing import parts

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
    inverse = "--transforms", "support.functions", "--transform", "inverse", "--on-error", "skip"
    for dest, flags in runs.items():
        main(["add", dest, *inverse, *flags], standalone_mode=False)
finally:
    cluster.shutdown()
