"""The entry point for tf.data."""

from typing import TYPE_CHECKING, Any

from lancefeed._adapters.installed import check_installed
from lancefeed._feed import Feed
from lancefeed._reader.connection import FilePath
from lancefeed._reader.uri import parse

if TYPE_CHECKING:
    from lancefeed._dataset import LanceDataset


def from_lance(
    uri: FilePath, *, transport: str = "stream", batch_size: int | None = None, **options: Any
) -> "LanceDataset":
    """Opens a Lance table as a `tf.data.Dataset` of rows, each a dict of tensors.

    The result is a `LanceDataset`, which has the same methods as a `Feed` and gives the same
    batches.

    Args:
        uri: As for `Feed`.
        transport: "stream", or "graph" if the input must run on hosts that have no Python.
        batch_size: The rows in a batch, as for `batch`.
        **options: Any other argument of `Feed`.

    Example:
        >>> ds = lancefeed.from_lance("sample/reviews", columns=["stars"]).batch(4)
        >>> next(iter(ds))["stars"]
        <tf.Tensor: shape=(4,), dtype=int64, numpy=array([5, 3, 4, 1])>
    """
    check_installed("tensorflow")
    from lancefeed._dataset import check_is_no_tensor, check_transport

    check_is_no_tensor(uri)
    check_transport(transport, parse(uri))  # before any wait for a worker
    dataset = Feed(uri, **options).to_tf(transport)
    return dataset if batch_size is None else dataset.batch(batch_size)
