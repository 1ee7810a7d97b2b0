"""Which part of each global batch is this process's, by whatever runs the processes."""

import sys

from torch import distributed

from lancefeed._adapters.torch import trainers
from lancefeed_core.order.split import Split

SEQUENCE_PARALLELISM = "a Feed cannot be read under DeepSpeed's sequence parallelism"


def own_split(is_prepared: bool) -> Split | None:
    """None if there is only this process. `is_prepared` is by accelerate."""
    if replicas := trainers.lightning_replicas():
        return Split(replicas["num_replicas"], replicas["rank"])
    if (xla := sys.modules.get("torch_xla.runtime")) and xla.world_size() > 1:
        count, index = xla.world_size(), xla.global_ordinal()
    elif distributed.is_available() and distributed.is_initialized():
        count, index = distributed.get_world_size(), distributed.get_rank()
    else:
        return None
    alike = _with_one_batch() if is_prepared else 1
    return Split(count // alike, index // alike)


def _with_one_batch() -> int:
    """How many neighbouring processes work on the same rows."""
    state = sys.modules["accelerate"].state.AcceleratorState()
    if (config := state.parallelism_config) and config.sp_size > 1:
        raise ValueError(SEQUENCE_PARALLELISM)
    if (mesh := vars(state).get("ds_device_mesh")) is not None:
        return mesh["tp"].size()
    return config.tp_size * config.cp_size if config else 1
