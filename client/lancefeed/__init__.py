"""Feed Lance datasets to any training job. A framework is imported only when it is asked for."""

from typing import TYPE_CHECKING, Any

from lancefeed import _feed
from lancefeed._feed import Feed
from lancefeed._from_lance import from_lance
from lancefeed._mix import mix
from lancefeed_core.columns.ragged import Ragged
from lancefeed_server.transforms.registry import transform

if TYPE_CHECKING:
    from lancefeed._tensorflow.dataset import LanceDataset
    from lancefeed._torch.trainer import Trainer as Trainer

# Not Trainer, or `import *` would need transformers.
__all__ = ["Feed", "LanceDataset", "Ragged", "from_lance", "mix", "transform"]


def __getattr__(name: str) -> Any:
    if name == "LanceDataset":
        return _feed.tensorflow_dataset().LanceDataset
    if name == "Trainer":
        return _feed.trainer().Trainer
    raise AttributeError(f"module 'lancefeed' has no attribute {name!r}")
