"""What a trainer that is reading from us does by itself, as the stack shows it.

None of them tells a dataset its epoch, what it has prefetched, or that it shards it again.
"""

import sys
from typing import Any

from lancefeed._adapters.keras_fit import Fit, frames_from, running_fit


def caller(module: str, *classes: str) -> Any:
    """The innermost object of these classes whose method in that module is running, or None."""
    for frame in frames_from(sys._getframe(1)):
        if module in frame.f_globals.get("__name__", ""):
            found = frame.f_locals.get("self")
            if any(kind.__name__ in classes for kind in type(found).__mro__):
                return found
    return None


def accelerate_loader() -> Any:
    return caller("accelerate.data_loader", "DataLoaderAdapter")


def stateful_iterator() -> Any:
    return caller("torchdata", "_StatefulBaseDataLoaderIter")


def keras_fit(dataset: Any) -> Fit | None:
    """The one that is training on a loader of this dataset."""
    fit = running_fit()
    return fit if fit and getattr(fit.data, "dataset", None) is dataset else None


def keras_position(dataset: Any, steps: int | None) -> tuple[int, int] | None:
    """The epoch and the step at which Keras's `fit` needs this dataset now."""
    fit = keras_fit(dataset)
    return fit.position(fit.epoch or 0, steps, knows_length=True) if fit else None


def lightning_epoch() -> int | None:
    if caller("evaluation_loop", "_EvaluationLoop"):
        return None
    loop = caller("loops.fit_loop", "_FitLoop")
    return loop and loop.trainer.current_epoch


def lightning_replicas() -> dict[str, int] | None:
    """The data-parallel `num_replicas` and `rank`, by its strategy."""
    loop = caller("pytorch", "_FitLoop", "_EvaluationLoop", "_PredictionLoop")
    return loop and loop.trainer.distributed_sampler_kwargs


def lightning_fetcher() -> Any:
    """It holds a batch back in `batches` if the data has no length."""
    return caller("loops.fetchers", "_PrefetchDataFetcher")


def refuse_second_split() -> None:
    loader = accelerate_loader()
    if loader is not None and sys.modules["accelerate"].PartialState().num_processes > 1:
        raise ValueError(
            "accelerate would shard a Feed that is already split, and drop the rest of it: give it "
            "feed.batch(global_size).to_dataloader(), or give lancefeed.Trainer the Feed itself"
        )
    if caller("torch_data_loader_adapter", "ShardedIterableDataset") is not None:
        raise ValueError(
            "keras.distribution would shard a Feed that is already split, and drop the rest of it: "
            "leave split() out, or pass auto_shard_dataset=False"
        )
