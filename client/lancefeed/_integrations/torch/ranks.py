"""Which part of each global batch is this process's, by whatever runs the processes."""

import sys

from torch import distributed

from lancefeed._integrations import accelerate, lightning
from lancefeed_core.order.split import Split


def own_split(is_prepared: bool) -> Split | None:
    """Returns this process's split, or None if it is the only one.

    `is_prepared` is by accelerate.
    """
    if split := lightning.data_parallel_split():
        return split
    if (xla := sys.modules.get("torch_xla.runtime")) and xla.world_size() > 1:
        count, index = xla.world_size(), xla.global_ordinal()
    elif distributed.is_available() and distributed.is_initialized():
        count, index = distributed.get_world_size(), distributed.get_rank()
    else:
        return None
    alike = accelerate.processes_per_batch() if is_prepared else 1
    return Split(count // alike, index // alike)
