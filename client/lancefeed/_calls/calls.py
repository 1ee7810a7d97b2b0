"""The calls that `Feed` and `LanceDataset` share."""

from typing import Any

import pyarrow as pa

from lancefeed._adapters.display import as_html
from lancefeed._calls.as_supervised import as_supervised
from lancefeed._calls.batch import batch
from lancefeed._calls.consumed import consumed
from lancefeed._calls.decode_audio import decode_audio
from lancefeed._calls.decode_image import decode_image
from lancefeed._calls.decode_video import decode_video
from lancefeed._calls.epoch import epoch
from lancefeed._calls.fill_null import fill_null
from lancefeed._calls.filter import filter
from lancefeed._calls.head import head
from lancefeed._calls.join import join
from lancefeed._calls.origins import origins
from lancefeed._calls.pack import pack
from lancefeed._calls.pad import pad
from lancefeed._calls.random_split import random_split
from lancefeed._calls.repeat import repeat
from lancefeed._calls.resample import resample
from lancefeed._calls.resume import resume, state
from lancefeed._calls.select import select, with_columns
from lancefeed._calls.show import show
from lancefeed._calls.shuffle import shuffle
from lancefeed._calls.slices import shard, skip, take
from lancefeed._calls.split import split
from lancefeed._calls.statistics import summary, value_counts
from lancefeed._calls.to_sparse import to_sparse
from lancefeed._calls.transform import transform
from lancefeed._calls.with_context import with_context
from lancefeed._calls.with_history import with_history
from lancefeed._calls.write_columns import write_columns
from lancefeed._chain.explain import one_line
from lancefeed._position.chained import Chained


class Calls(Chained):
    """Each method gives a new dataset of the same kind, and leaves this one as it is."""

    filter = filter
    select = select
    with_columns = with_columns
    random_split = random_split
    resample = resample
    pack = pack
    with_context = with_context
    with_history = with_history
    join = join
    transform = transform
    decode_image = decode_image
    decode_audio = decode_audio
    decode_video = decode_video
    shuffle = shuffle
    batch_size = batch = batch
    take = take
    skip = skip
    shard = shard
    repeat = repeat
    split = split
    epoch = epoch
    fill_null = fill_null
    pad = pad
    to_sparse = to_sparse
    as_supervised = as_supervised
    state = state
    resume = resume
    consumed = consumed
    origins = origins
    summary = summary
    value_counts = value_counts
    head = head
    show = show
    write_columns = write_columns

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {one_line(self._chain, self._run.stated_epoch)}>"

    def _repr_html_(self) -> str:
        """Shows the chain, its size and its first rows in a notebook."""
        steps = self._chain.order.steps
        size = f"{self.num_rows:,} rows, {'endless' if steps is None else f'{steps:,}'} steps"
        return as_html([repr(self), size], self.head)

    @property
    def schema(self) -> pa.Schema:
        """Gives the Arrow schema of the selected columns.

        Example:
            >>> lancefeed.Feed("sample/reviews").schema.names
            ['id', 'lang', 'stars', 'age', 'tokens']
        """
        return self._chain.schema

    @property
    def version(self) -> int:
        """Gives the version of the table that is read. In a mix, it is the first source's.

        Example:
            >>> lancefeed.Feed("sample/reviews").version
            1
        """
        return self._chain.tables[0].plan.version

    @property
    def num_rows(self) -> int:
        """Counts the rows that match the filters: sequences after `pack`, and all sources' in a
        mix.

        Example:
            >>> feed = lancefeed.Feed("sample/reviews").filter("lang = 'en'").batch(2)
            >>> feed.num_rows, len(feed)
            (4, 2)
        """
        return sum(table.plan.rows for table in self._chain.tables)

    @property
    def fingerprint(self) -> str:
        """Gives a text that is equal for datasets with the same rows in the same order.

        Example:
            >>> feed = lancefeed.Feed("sample/reviews").shuffle(seed=7).batch(2)
            >>> feed.split(2, 0).fingerprint == feed.split(2, 1).fingerprint
            True
        """
        return self._run.origin.fingerprint

    def stats(self) -> dict[str, Any]:
        """Tells what this process has read, and why it has waited for input.

        It covers this dataset and those that were made from it, such as its epochs.

        Example:
            >>> feed = lancefeed.Feed("sample/reviews", columns="id").batch(2)
            >>> batches = list(feed)
            >>> feed.stats()["rows"], feed.stats()["route"]
            (6, 'embedded')
        """
        return self._run.stats.as_dict()
