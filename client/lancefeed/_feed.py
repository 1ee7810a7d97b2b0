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
    """Opens one version of a Lance table. Iterating it gives dicts of NumPy arrays.

    Each method that chooses rows or shapes batches returns a new `Feed`, so calls can be chained.

    Args:
        uri: `grpc://host:port/name` for a table on a worker. A path or an object store's URL is
            read in this process.
        columns: The columns to keep, as for `select`.
        filter: The rows to keep, as for `filter`. It sees all the table's columns.
        version: A version's number or tag. The default is the latest at this call, so later writes
            change nothing.
        batch_size: The rows in a batch, as for `batch`.
        token: The workers' token. The default is the last line of the file that
            `LANCEFEED_TOKEN_FILE` names, or else `LANCEFEED_TOKEN`.
        timeout: For how many seconds to keep retrying while no worker answers.
        compression: "lz4" or "zstd", for a slow network.
        tls_ca: A PEM file of the authorities to trust, in place of the public ones.
        tls_cert: A PEM client certificate, for workers that ask for one.
        tls_key: The key of that certificate.
        storage_options: Lance's options for an object store, if the table is read in this process.
        job: A name for the workers' logs, metrics and fair shares. The default is `LANCEFEED_JOB`.
            Without either, each process is a job of its own.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns=["stars"], batch_size=4)
        >>> list(feed)
        [{'stars': array([5, 3, 4, 1])}, {'stars': array([2, 5])}]
        >>> len(feed)
        2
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
            uri,
            token=token,
            timeout=timeout,
            compression=compression,
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
            storage_options=storage_options,
            job=job,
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
        """Describes the chain of calls, the indexes that it uses and Lance's plan.

        Example:
            >>> feed = lancefeed.Feed("sample/reviews").filter("stars > 3").batch(2)
            >>> "2 steps" in feed.explain()
            True
        """
        return explain(self._chain, self._run.stated_epoch)

    def to_tf(self, transport: str = "stream") -> "LanceDataset":
        """Returns the same batches as a `tf.data.Dataset`.

        Args:
            transport: "stream", or "graph" if the input must run on hosts that have no Python.

        Example:
            >>> lancefeed.Feed("sample/reviews", columns=["stars"]).batch(4).to_tf().element_spec
            {'stars': TensorSpec(shape=(None,), dtype=tf.int64, name=None)}
        """
        check_installed("tensorflow")
        from lancefeed._dataset import LanceDataset

        return LanceDataset(self._run.derived(self._run.origin, kind=transport), transport)

    def to_torch(self) -> "TorchFeed":
        """Returns a PyTorch `IterableDataset`, for a `DataLoader` of your own.

        Most programs are better served by `to_dataloader`.

        Example:
            >>> from torch.utils.data import DataLoader
            >>> dataset = lancefeed.Feed("sample/reviews", columns=["stars"]).batch(4).to_torch()
            >>> list(DataLoader(dataset, batch_size=None))
            [{'stars': tensor([5, 3, 4, 1])}, {'stars': tensor([2, 5])}]
        """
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
        """Returns a PyTorch `DataLoader` that gives this process its part of each batch.

        Call `batch` first, with the batch size of all processes together. The loader has
        `set_epoch`, and its `state_dict` and `load_state_dict` keep the exact position.

        Args:
            collate_fn: A function that is given each whole batch, as tensors.
            pin_memory: Pins the tensors, as in any `DataLoader`.
            allow_changes: Lets `load_state_dict` take a state of another batch size or mix, as for
                `resume`.
            follow: Lets `load_state_dict` go on with the table as it is now, as for `resume`.

        Example:
            >>> feed = lancefeed.Feed("sample/reviews", columns=["stars"]).batch(2)
            >>> list(feed.to_dataloader())[0]
            {'stars': tensor([5, 3])}
        """
        check_installed("torch")
        from lancefeed._adapters.torch.tracker import Leeway
        from lancefeed._integrations.torch.loader import FeedLoader

        leeway = Leeway(flag("allow_changes", allow_changes), flag("follow", follow))
        return FeedLoader.of(self._run, collate_fn, pin_memory, leeway)

    def to_jax(self, sharding: Any = None) -> "JaxFeed":
        """Returns an iterable of JAX arrays that are already on their devices.

        Args:
            sharding: How each batch is laid out over the devices, or a tree of shardings that
                matches the batch. Without one, arrays go to the default device.

        Example:
            >>> feed = lancefeed.Feed("sample/reviews", columns=["stars"]).batch(4)
            >>> next(iter(feed.to_jax()))
            {'stars': Array([5, 3, 4, 1], dtype=int32)}
        """
        check_installed("jax")
        from lancefeed._adapters.jax import JaxFeed
        from lancefeed._integrations.jax import for_sharding

        return JaxFeed(for_sharding(self._run, sharding), sharding)

    def to_arrow(self) -> pa.RecordBatchReader:
        """Returns one pass as a `pyarrow.RecordBatchReader`, with a record batch for each batch.

        Example:
            >>> feed = lancefeed.Feed("sample/reviews", columns=["age"]).batch(4)
            >>> feed.to_arrow().read_all().to_pydict()
            {'age': [31, None, 45, 28, None, 52]}
        """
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
