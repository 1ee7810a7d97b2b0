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
    """Opens a Lance dataset as a `tf.data.Dataset` of rows, each a dict of tensors.

    It is `Feed(uri, **options).to_tf(transport)`, and `Feed` describes the options.
    """
    check_installed("tensorflow")
    from lancefeed._dataset import check_transport

    check_transport(transport, parse(uri))  # before any wait for a worker
    dataset = Feed(uri, **options).to_tf(transport)
    return dataset if batch_size is None else dataset.batch(batch_size)
