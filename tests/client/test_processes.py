"""A trainer draws on all of a worker's processes, and hosts still share their reads."""

from collections import Counter

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import elements, flat
from support.processes import wait_until
from support.tables import numbered


@pytest.mark.parametrize("flags", [[], ["--no-data-port"]])
def test_one_trainer_has_all_the_cores_and_there_is_a_process_for_each(write, start_worker, flags):
    env = {"LOKY_MAX_CPU_COUNT": "2"}
    worker = start_worker("--processes", 2, "--transforms", "support.functions", *flags, env=env)
    rows = lancefeed.Feed(f"{worker.url}/{write(numbered(3000))}").select("id")
    batches = elements(rows.transform("slow_pid").batch(100))
    assert flat(batch["id"] for batch in batches) == list(range(3000))
    by_process = Counter(flat(batch["pid"] for batch in batches))
    assert len(by_process) == 2 and min(by_process.values()) > 500


@pytest.mark.parametrize("flags", [[], ["--tables-mib", 0]])
def test_the_processes_read_each_row_once_for_all_hosts(tmp_path, start_worker, flags):
    columns = {f"c{at}": np.random.default_rng(at).random(1_200_000) for at in range(4)}
    lance.write_dataset(pa.table({"id": range(1_200_000)} | columns), tmp_path / "rows")
    stored = sum(file.stat().st_size for file in tmp_path.glob("rows/data/*"))
    worker = start_worker("--processes", 3, *flags, root=tmp_path)
    feed = lancefeed.Feed(f"{worker.url}/rows").batch(4096)
    hosts = [feed.split(8, at).epoch(0).to_arrow() for at in range(8)]
    assert sum(len(part) for step in zip(*hosts, strict=True) for part in step) == 1_200_000
    wait_until(lambda: worker.metric("storage_bytes_total") > 0.9 * stored)
    assert worker.metric("storage_bytes_total") < 1.5 * stored
