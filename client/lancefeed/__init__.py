"""Stream Lance datasets into tf.data. TensorFlow is imported only when a dataset is made."""

from typing import TYPE_CHECKING, Any

from lancefeed._from_lance import dataset_class, from_lance

if TYPE_CHECKING:
    from lancefeed._tensorflow.dataset import LanceDataset

__all__ = ["LanceDataset", "from_lance"]


def __getattr__(name: str) -> Any:
    if name == "LanceDataset":
        return dataset_class()
    raise AttributeError(f"module 'lancefeed' has no attribute {name!r}")
