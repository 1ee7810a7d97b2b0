"""What Lightning does to its data without telling it. It goes by two package names."""

from typing import Any

from lancefeed._integrations.private import attribute, running
from lancefeed_core.order.split import Split

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_FABRIC = ("lightning.fabric", "lightning_fabric")


def _trainer() -> Any:
    return running(*(f"{package}.trainer:Trainer" for package in _PACKAGES))


def training_epoch() -> int | None:
    """Returns the epoch that the Trainer is in, if it is the Trainer's own training loop that
    reads."""
    trainer = _trainer()
    return trainer.current_epoch if trainer and trainer.training else None


def data_parallel_split() -> Split | None:
    replicas = (trainer := _trainer()) and trainer.distributed_sampler_kwargs
    return Split(replicas["num_replicas"], replicas["rank"]) if replicas else None


def prefetched_batches() -> list[Any] | None:
    """Counts the batches that the Trainer has fetched and not yet trained on.

    The Trainer fetches a batch ahead from data that has no length.
    """
    fetcher = running(*(f"{package}.loops.fetchers:_PrefetchDataFetcher" for package in _PACKAGES))
    return None if fetcher is None else attribute("lightning", fetcher, "batches")


def is_fabric_counting() -> bool:
    """Tells whether Fabric's loader has called us.

    Fabric's loader calls `set_epoch` with the number of its own passes, whatever was loaded.
    """
    return running(*(f"{package}.wrappers:_FabricDataLoader" for package in _FABRIC)) is not None


def is_deepspeed_starting() -> bool:
    return (
        running(*(f"{package}.strategies:DeepSpeedStrategy" for package in _PACKAGES)) is not None
    )
