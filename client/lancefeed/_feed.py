"""`Feed`: a Lance dataset as batches, with no framework in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed._adapters.arrow import record_batches
from lancefeed._adapters.installed import check_installed
from lancefeed._adapters.numpy import FeedIterator, NumpyFeed
from lancefeed._arguments import flag
from lancefeed._calls.calls import Calls
from lancefeed._chain.chain import Chain
from lancefeed._chain.explain import explain
from lancefeed._position.cursor import Cursor
from lancefeed._position.run import Run
from lancefeed._reader.connection import DEFAULT_TIMEOUT_SECONDS, FilePath, connect

if TYPE_CHECKING:
    from lancefeed._adapters.jax import JaxFeed
    from lancefeed._dataset import LanceDataset
    from lancefeed._integrations.torch.dataset import TorchFeed
    from lancefeed._integrations.torch.loader import FeedLoader


class Feed(Calls):
    """A pinned snapshot of a Lance dataset. Iterating it gives dicts of NumPy arrays.

        feed = lancefeed.Feed("grpc://data:7878/reviews").shuffle(seed=7).batch(1024)
        for batch in feed.epoch(0): ...

    Args:
        uri: `grpc://host:port/name` or `grpc+tls://...`, with any number of hosts between commas.
            A path or an object-store URL is read in this process.
        columns: As `select`.
        filter: As `filter`. It sees the dataset's own columns.
        version: A number or a tag. Without one, the latest version is pinned now.
        batch_size: As `batch`.
        token: The workers' token. The default is the last line of the file that
            `LANCEFEED_TOKEN_FILE` names, or else `LANCEFEED_TOKEN`.
        timeout: Seconds to keep retrying while no worker answers.
        compression: "lz4" or "zstd", for slow links.
        tls_ca: A PEM file of the authorities to trust, in place of the public ones.
        tls_cert: A PEM client certificate, for workers that want one.
        tls_key: Its key.
        storage_options: Lance's object-store options, for a dataset read in this process.
        job: A name for the workers' logs, metrics and fair shares. The default is `LANCEFEED_JOB`,
            or else this host's name and this process's id.
    """

    _arrays: NumpyFeed

    def __init__(
        self,
        uri: FilePath,
        *,
        columns: Sequence[str] | Mapping[str, str] | None = None,
        filter: str | pc.Expression | None = None,
        version: int | str | None = None,
        batch_size: int | None = None,
        token: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        compression: str | None = None,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        storage_options: Mapping[str, str] | None = None,
        job: str | None = None,
    ) -> None:
        connection = connect(
            uri, token, timeout, compression, tls_ca, tls_cert, tls_key, storage_options, job
        )
        feed = feed_of(Run(Cursor(Chain.open(connection, version))))
        if filter is not None:
            feed = feed.filter(filter)
        if columns is not None:
            feed = feed.select(columns)
        if batch_size is not None:
            feed = feed.batch(batch_size)
        self._arrays = feed._arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return feed_of, (self._run,)

    def __iter__(self) -> FeedIterator:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __bool__(self) -> bool:
        return True

    def explain(self) -> str:
        """What was pushed down, and Lance's plan for it."""
        return explain(self._chain, self._run.stated_epoch)

    def to_tf(self, transport: str = "stream") -> "LanceDataset":
        """As a `tf.data.Dataset`. The "graph" transport runs where there is no Python."""
        check_installed("tensorflow")
        from lancefeed._dataset import LanceDataset

        return LanceDataset(self._run.derived(self._run.origin, kind=transport), transport)

    def to_torch(self) -> "TorchFeed":
        """As a PyTorch `IterableDataset`, for `DataLoader(..., batch_size=None)`."""
        check_installed("torch")
        from lancefeed._integrations.torch.dataset import dataset_of

        return dataset_of(self._run)

    def to_dataloader(
        self,
        *,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        allow_changes: bool = False,
        follow: bool = False,
    ) -> "FeedLoader":
        """After `batch`: a `DataLoader` of this process's part of each global batch.

        It is split by `torch.distributed`, unless the Feed is split already. It has `set_epoch`,
        and an exact `state_dict` and `load_state_dict`.

        Args:
            collate_fn: Is given each batch, as tensors.
            pin_memory: As for any `DataLoader`.
            allow_changes: For `load_state_dict`, as for `resume`.
            follow: Likewise.
        """
        check_installed("torch")
        from lancefeed._adapters.torch.tracker import Leeway
        from lancefeed._integrations.torch.loader import FeedLoader

        leeway = Leeway(flag("allow_changes", allow_changes), flag("follow", follow))
        return FeedLoader.of(self._run, collate_fn, pin_memory, leeway)

    def to_jax(self, sharding: Any = None) -> "JaxFeed":
        """As JAX arrays, prefetched to the default device or laid out by `sharding`."""
        check_installed("jax")
        from lancefeed._adapters.jax import JaxFeed
        from lancefeed._integrations.jax import for_sharding

        return JaxFeed(for_sharding(self._run, sharding), sharding)

    def to_arrow(self) -> pa.RecordBatchReader:
        """One pass, with a record batch for each batch."""
        return record_batches(self._run)

    @property
    def _run(self) -> Run:
        return self._arrays.run

    def _with(self, run: Run) -> "Feed":
        return feed_of(run)


def feed_of(run: Run) -> Feed:
    feed = Feed.__new__(Feed)
    feed._arrays = NumpyFeed(run)
    return feed
