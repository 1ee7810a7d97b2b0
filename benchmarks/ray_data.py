"""Ray Data over the same Lance tables. Each line of input is a call, as in mosaic.py."""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.remote import answer_calls

_EPOCHS = 40  # in one run, since each run takes a while to start


def rate(
    path: str,
    batch: int,
    buffer: int | None,
    way: str,
    block_mib: int,
    warm_up: float,
    seconds: float,
) -> float:
    """`buffer` is the rows that it shuffles, and `way` the format of the batches."""
    import ray

    ray.data.DataContext.get_current().target_max_block_size = block_mib << 20
    # As one source, since a union would divide Ray's memory among its parts.
    rows = ray.data.read_lance([path] * _EPOCHS)
    batches = rows.iter_batches(
        batch_size=batch, batch_format=way, local_shuffle_buffer_size=buffer, prefetch_batches=4
    )
    batches = iter(batches)

    def rate_within(duration: float) -> float:
        started, count = time.perf_counter(), 0
        while (taken := time.perf_counter() - started) < duration:
            count += len(next(batches)["id"])
        return count / taken

    next(batches)
    rate_within(warm_up)
    found = rate_within(seconds)
    batches.close()
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        # With this file, Ray does not ask cloud metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        os.environ |= {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which keeps it on loopback
        import ray

        ray.init(include_dashboard=False, object_store_memory=3 << 30, logging_level="error")
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        answer_calls(globals())
        ray.shutdown()
