"""The entry point for tf.data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from lancefeed._feed import Feed, tensorflow_dataset
from lancefeed._reader.connection import DEFAULT_TIMEOUT_SECONDS, FilePath
from lancefeed._reader.uri import parse

if TYPE_CHECKING:
    from lancefeed._tensorflow.dataset import LanceDataset


def from_lance(
    uri: FilePath,
    *,
    columns: Sequence[str] | Mapping[str, str] | None = None,
    filter: str | pc.Expression | None = None,
    version: int | str | None = None,
    batch_size: int | None = None,
    transport: str = "stream",
    token: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    compression: str | None = None,
    tls_ca: FilePath | None = None,
    tls_cert: FilePath | None = None,
    tls_key: FilePath | None = None,
    storage_options: Mapping[str, str] | None = None,
    job: str | None = None,
) -> "LanceDataset":
    """Opens a Lance dataset as a `tf.data.Dataset` of rows, each a dict of tensors.

    It is `Feed(uri, ...).to_tf(transport)`, and `Feed` describes the arguments.
    """
    tensorflow_dataset().check_transport(transport, parse(uri))  # before any wait for a worker
    dataset = Feed(
        uri,
        columns=columns,
        filter=filter,
        version=version,
        token=token,
        timeout=timeout,
        compression=compression,
        tls_ca=tls_ca,
        tls_cert=tls_cert,
        tls_key=tls_key,
        storage_options=storage_options,
        job=job,
    ).to_tf(transport)
    return dataset if batch_size is None else dataset.batch(batch_size)
