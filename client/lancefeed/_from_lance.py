"""The entry point."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from lancefeed._chain import Chain
from lancefeed._reader.connection import DEFAULT_TIMEOUT_SECONDS, connect

if TYPE_CHECKING:
    from lancefeed._tensorflow.dataset import LanceDataset

Path = str | os.PathLike[str]


def from_lance(
    uri: Path,
    *,
    columns: Sequence[str] | Mapping[str, str] | None = None,
    filter: str | None = None,
    version: int | str | None = None,
    batch_size: int | None = None,
    transport: str = "stream",
    token: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    compression: str | None = None,
    tls_ca: Path | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    storage_options: Mapping[str, str] | None = None,
) -> "LanceDataset":
    """Opens a Lance dataset as a `tf.data.Dataset` of rows, each a dict of tensors.

    Args:
        uri: `grpc://host:port/name` or `grpc+tls://...`, with any number of hosts between commas.
            A path or an object-store URL is read in this process.
        columns: As `select`.
        filter: As `filter`. It sees the dataset's own columns.
        version: A number or a tag. Without one, the latest version is pinned now.
        batch_size: As `batch`.
        transport: "stream", or "graph" for a dataset that runs where there is no Python.
        token: The workers' token. The default is `LANCEFEED_TOKEN`.
        timeout: Seconds to keep retrying while no worker answers.
        compression: "lz4" or "zstd", for slow links.
        tls_ca: A PEM file of the authorities to trust, in place of the public ones.
        tls_cert: A PEM client certificate, for workers that want one.
        tls_key: Its key.
        storage_options: Lance's object-store options, for a dataset read in this process.
    """
    make_dataset = dataset_class()
    connection = connect(
        uri, token, timeout, compression, (tls_ca, tls_cert, tls_key), storage_options
    )
    chain = Chain.open(connection, transport, version)
    if filter is not None:
        chain = chain.filter(filter)
    if columns is not None:
        chain = chain.select(columns)
    dataset = make_dataset(chain)
    return dataset if batch_size is None else dataset.batch(batch_size)


def dataset_class() -> "type[LanceDataset]":
    if importlib.util.find_spec("tensorflow") is None:
        raise ModuleNotFoundError(
            'reading a dataset needs TensorFlow: pip install "lancefeed[tensorflow]", '
            "or any build of TensorFlow",
            name="tensorflow",
        )
    from lancefeed._tensorflow.dataset import LanceDataset

    return LanceDataset
