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
        """A notebook shows this: the chain, its size and its first rows."""
        steps = self._chain.order.steps
        size = f"{self.num_rows:,} rows, {'endless' if steps is None else f'{steps:,}'} steps"
        return as_html([repr(self), size], self.head)

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the selected columns."""
        return self._chain.schema

    @property
    def version(self) -> int:
        """The pinned version; in a mix, the first source's."""
        return self._chain.tables[0].plan.version

    @property
    def num_rows(self) -> int:
        """The rows that match the filters: sequences after `pack`, and all sources' in a mix."""
        return sum(table.plan.rows for table in self._chain.tables)

    @property
    def fingerprint(self) -> str:
        """Equal for datasets with the same rows in the same order, whatever their split."""
        return self._run.origin.fingerprint

    def stats(self) -> dict[str, Any]:
        """What this process has read of this dataset, and of those made from it, and why it waited.

        Returns:
            `rows`, `bytes` and `route`; `fallback`, which says why a data port is not in use;
            `waited_seconds`; `waited`, with those seconds under "storage", "transforms",
            "admission", "network" and "conversion"; `workers`, with the same for each address; and
            `masked_rows`, the stored rows that `on_error="mask"` has blanked, each counted once.
            `function_seconds` has the time of each of the workers' functions and decoders, and
            `slowest_function` names the one that took the most.
        """
        return self._run.stats.as_dict()
