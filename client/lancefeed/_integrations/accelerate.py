"""What accelerate's own loaders do, for ours, which it leaves alone."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._integrations.private import attribute, running
from lancefeed_core.order.classed import Classed

SEQUENCE_PARALLELISM = "a Feed cannot be read under DeepSpeed's sequence parallelism"


@dataclass(eq=False)
class Ending:
    """What accelerate asks of a loader, to step at its end and to drop padding from metrics."""

    remainder: int
    end_of_dataloader: bool = False


def remainder_of(chain: Chain) -> int:
    """Returns the real rows in a last batch that is filled up, or else 0."""
    batch, level = chain.order.batching
    is_filled = (batch.is_padded or batch.has_copies) and not level.later
    is_filled &= not isinstance(batch, Classed)  # whose short batches are not the last
    return (level.inner.length or 0) % batch.rows if is_filled else 0


@contextmanager
def as_active_loader(remainder: int) -> Iterator[Ending]:
    state, ending = _accelerate().state.GradientState(), Ending(remainder)
    attribute("accelerate", state, "_add_dataloader")(ending)
    try:
        yield ending
    finally:
        attribute("accelerate", state, "_remove_dataloader")(ending)


def on_device(batch: Any, is_pinned: bool) -> Any:
    device = _accelerate().PartialState().device
    return _accelerate().utils.send_to_device(batch, device, non_blocking=is_pinned)


def end_xla_step() -> None:
    """Ends the step's graph on torch_xla, as accelerate's own loader does.

    Without that it would only grow.
    """
    if (xla := sys.modules.get("torch_xla")) and _accelerate().PartialState().device.type == "xla":
        xla.sync()


def preparing() -> Any:
    """Returns the `Accelerator` that has called us, or None."""
    return running("accelerate.accelerator:Accelerator")


def processes_per_batch() -> int:
    """Returns how many neighbouring processes work on the same rows."""
    state = _accelerate().state.AcceleratorState()
    if (config := state.parallelism_config) and config.sp_size > 1:
        raise ValueError(SEQUENCE_PARALLELISM)
    if plugin := state.distributed_type == "DEEPSPEED" and state.deepspeed_plugin:
        return plugin.deepspeed_config.get("tensor_parallel", {}).get("autotp_size") or 1
    return config.tp_size * config.cp_size if config else 1


def is_reading() -> bool:
    """Tells whether one of accelerate's own loaders has called us."""
    kinds = "DataLoaderShard", "DataLoaderDispatcher"
    return running(*(f"accelerate.data_loader:{kind}" for kind in kinds)) is not None


def refuse_second_split() -> None:
    if is_reading() and _accelerate().PartialState().num_processes > 1:
        raise ValueError(
            "accelerate would shard a Feed that is already split, and drop the rest of it: give it "
            "feed.batch(global_size).to_dataloader(), or give lancefeed.Trainer the Feed itself"
        )


def _accelerate() -> Any:
    return sys.modules["accelerate"]
