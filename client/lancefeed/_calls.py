"""The calls that `Feed` and `LanceDataset` share. Each pushdown rule is written here, once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from lancefeed._arguments import at_least, flag, integer
from lancefeed._chain import accounts, form_calls, row_calls
from lancefeed._chain import state as _state
from lancefeed._chain.explain import summary
from lancefeed._chain.identity import fingerprint
from lancefeed._worker_calls import WorkerCalls
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split

Columns = str | Sequence[str]
Self = TypeVar("Self", bound="Calls")


class Calls(WorkerCalls):
    """Each method gives a new dataset of the same kind, and leaves this one as it is."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {summary(self._chain)}>"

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
        return fingerprint(self._chain)

    def stats(self) -> dict[str, Any]:
        """What this process has read of this dataset, and of those made from it, and why it waited.

        Returns:
            `rows`, `bytes`, `route` and `waited_seconds`; `waited`, with those seconds under
            "storage", "transforms", "admission", "network" and "conversion"; and `workers`, with
            the same for each address.
        """
        return self._passes.family.stats.as_dict()

    def filter(self: Self, predicate: str | pc.Expression) -> Self:
        """Keeps the rows that match Lance SQL, such as `"lang = 'en' AND stars > 0"`, or a
        `pyarrow.compute` expression."""
        return self._derive(self._chain.filter(predicate))

    def select(self: Self, columns: Columns | Mapping[str, str]) -> Self:
        """Keeps some columns, or makes new ones.

        Args:
            columns: Names, with "a.b" for a nested field; or {name: SQL expression}.
        """
        return self._derive(self._chain.select(columns))

    def with_columns(self: Self, columns: Mapping[str, str]) -> Self:
        """Adds columns to those selected, or replaces them: `with_columns({"n": "a + b"})`."""
        return self._derive(self._chain.with_columns(columns))

    def random_split(
        self: Self, fractions: Sequence[float], *, seed: int = 0, by: str | None = None
    ) -> list[Self]:
        """Disjoint datasets that cover the rows: `train, test = feed.random_split([0.9, 0.1])`.

        Args:
            fractions: Their shares of the rows, which add up to 1.
            seed: The same on every host.
            by: A column whose value alone decides a row's side. That survives appends, and keeps
                rows with one value together, but the shares hold only on average.
        """
        return list(map(self._derive, row_calls.random_split(self._chain, fractions, seed, by)))

    def pack(
        self: Self,
        column: Columns,
        length: int,
        *,
        eos: Any = None,
        whole: bool = False,
        lengths: str | None = None,
        overlong: str = "raise",
        bos: Any = None,
        padding: Any = 0,
    ) -> Self:
        """Joins documents into sequences: `pack("tokens", 4096, eos=2)`.

        Each row then has `column`, `segment_ids` (from 1; 0 is padding) and `positions`.

        Args:
            column: A list of numbers, or several that are aligned.
            length: The items in a sequence.
            eos: Follows each document in the first column, where the others get their padding; or
                {column: value}.
            whole: Cuts no document, at the price of a little padding.
            lengths: A stored column with the lists' lengths, which saves reading them to plan.
            overlong: With `whole`, for a document that cannot fit: "raise", "split", "truncate" or
                "drop".
            bos: As `eos`, before each document.
            padding: Fills a sequence up in the first column, where the others get 0; or
                {column: value}, such as {"labels": -100}.
        """
        marks = {"bos": bos, "eos": eos, "padding": padding}
        chain = row_calls.pack(self._chain, column, length, marks, whole, lengths, overlong)
        return self._derive(chain)

    def shuffle(
        self: Self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        *,
        exact: bool = False,
        spread: int | None = None,
    ) -> Self:
        """Shuffles rows over the whole dataset: `shuffle(seed=7)`.

        Args:
            buffer_size: Taken for the sake of tf.data's habits. It changes nothing.
            seed: The same on every host. The default is 0.
            reshuffle_each_iteration: Whether each epoch has an order of its own.
            exact: Uniform at any size, at the price of random reads.
            spread: Each host's batch draws on about this many separate places of the table, or on
                one for each of its rows. Set it for many hosts, or for sorted data.
        """
        if buffer_size is not None and self._chain.order.batch and not (exact or spread):
            raise ValueError(
                "in tf.data, a buffer_size after batch() shuffles whole batches: to shuffle rows, "
                "write shuffle(seed=...)"
            )
        reshuffle = reshuffle_each_iteration is None or flag(
            "reshuffle_each_iteration", reshuffle_each_iteration
        )
        seed = 0 if seed is None else integer("seed", seed)
        spread = None if spread is None else integer("spread", spread)
        return self._derive(self._chain.shuffle(seed, reshuffle, flag("exact", exact), spread))

    def batch(
        self: Self,
        batch_size: int,
        drop_remainder: bool = False,
        *,
        pad_remainder: bool | str = False,
        bucket_by: str | None = None,
        boundaries: Sequence[int] | None = None,
    ) -> Self:
        """Groups rows into steps.

        Args:
            batch_size: The rows in a global batch, before any `split`.
            drop_remainder: Leaves out a last batch that is short.
            pad_remainder: Fills it up instead, and adds a bool column `_valid`. True fills with
                zeros and empty values, and "repeat" with copies of its rows.
            bucket_by: A column. Each batch holds rows of similar length in it.
            boundaries: Ascending sizes. That column is padded to the first that holds the batch.
        """
        if self._chain.order.batch:
            raise ValueError("the rows are already in batches: call batch() once")
        remainder = row_calls.remainder(self._chain, drop_remainder, pad_remainder)
        batch = Batch(integer("batch_size", batch_size), remainder)
        if bucket_by is not None:
            return self._derive(row_calls.bucketed(self._chain, batch, bucket_by, boundaries))
        if boundaries is not None:
            raise ValueError("boundaries need bucket_by, to name their column")
        return self._derive(self._chain.then(batch))

    batch_size = batch

    def take(self: Self, count: int) -> Self:
        """Keeps the first `count` elements; -1 is all."""
        count = at_least(-1, "count", count)
        return self._derive(self._chain.then(Slice(count=None if count == -1 else count)))

    def skip(self: Self, count: int) -> Self:
        """Leaves out the first `count` elements, without reading them; -1 is all."""
        count = at_least(-1, "count", count)
        steps = self._chain.order.steps if count == -1 else count
        if steps is None:
            raise ValueError("skip(-1) would never end on an endless dataset")
        return self._derive(self._chain.then(Slice(steps)))

    def shard(self: Self, num_shards: int, index: int) -> Self:
        """Keeps every `num_shards`-th element, from `index` on. For hosts, `split` is better."""
        shards, own = integer("num_shards", num_shards), integer("index", index)
        if not 0 <= own < shards:
            raise ValueError(f"shard() needs 0 <= index < num_shards, not index {own} of {shards}")
        return self._derive(self._chain.then(Slice(own, shards)))

    def repeat(self: Self, count: int | None = None) -> Self:
        """Goes through `count` epochs, or for None or -1 without end."""
        count = -1 if count is None else at_least(-1, "count", count)
        return self._derive(self._chain.then(Repeat(None if count == -1 else count)))

    def split(self: Self, count: int, index: int) -> Self:
        """After `batch`: part `index` of every global batch, cut into `count` equal parts."""
        split = Split(integer("count", count), integer("index", index))
        return self._derive(self._chain.with_split(split))

    def epoch(self: Self, n: int) -> Self:
        """Starts every iterator at epoch `n`, from 0. `repeat` goes on with n + 1.

        for epoch in range(first_epoch, epochs):
            for batch in feed.epoch(epoch): ...
        """
        return self._derive(self._chain.at_epoch(at_least(0, "the epoch", n)))

    def fill_null(self: Self, value: Any, *, mask: bool = False) -> Self:
        """Replaces nulls: `fill_null({"stars": 0})`.

        Args:
            value: {column: value}, or one value for every column of its kind.
            mask: Adds a bool `<column>_valid`.
        """
        return self._derive(form_calls.fill_null(self._chain, value, flag("mask", mask)))

    def pad(
        self: Self,
        sizes: Mapping[str, int | Sequence[int | None] | None],
        *,
        value: Any = 0,
        truncate: bool | str = False,
        mask: bool = False,
    ) -> Self:
        """Makes ragged columns dense: `pad({"tokens": 128})`.

        Args:
            sizes: For each column, a size for each ragged dimension. None is the batch's longest.
            value: What the added places hold.
            truncate: Cuts a longer row, which is otherwise an error. True and "right" keep its
                first items, and "left" its last.
            mask: Adds a bool `<column>_mask`.
        """
        return self._derive(form_calls.pad(self._chain, sizes, value, truncate, flag("mask", mask)))

    def to_sparse(self: Self, columns: Columns) -> Self:
        """Makes ragged columns `tf.SparseTensor`s, so only tf.data can read the result."""
        return self._derive(form_calls.to_sparse(self._chain, columns))

    def as_supervised(
        self: Self,
        features: Columns,
        labels: Columns | None = None,
        weights: Columns | None = None,
        *,
        yield_fn: Callable[..., Any] | None = None,
        output_signature: Any = None,
    ) -> Self:
        """Gives `(x, y[, w])` and reads only those columns. A name gives a tensor, a list a dict.

        With no labels it gives `x` alone, as `predict` wants it.

        `yield_fn(x, y[, w])` reshapes each finished element. tf.data traces it, or runs it as
        Python on NumPy arrays if `output_signature` says what it returns.
        """
        if labels is None and weights is not None:
            raise ValueError("weights need labels")
        parts = [features, *(part for part in (labels, weights) if part is not None)]
        return self._derive(
            form_calls.as_supervised(self._chain, parts, yield_fn, output_signature)
        )

    def state(self, step: int) -> dict[str, Any]:
        """A JSON-ready dict for the position after `step` elements of this dataset."""
        self._passes.check_state()
        return _state.state(self._chain, integer("step", step))

    def resume(self: Self, state: Mapping[str, Any] | None, *, allow_changes: bool = False) -> Self:
        """This dataset from that position on, at the state's version and epoch.

        Args:
            state: None, for a job that has saved nothing yet, starts at the beginning.
            allow_changes: The batch size may differ from the state's, and so may a mix's weights,
                schedule and sources. Each source goes on from its own next row.
        """
        if state is None:
            return self._derive(self._chain)
        return self._derive(_state.resume(self._chain, state, flag("allow_changes", allow_changes)))

    def consumed(self, step: int) -> dict[int | str, dict[str, Any]]:
        """`{source: {"rows": n, "epochs": x}}` for all hosts, after that many steps."""
        return accounts.consumed(self._chain, integer("step", step))

    def origins(self, step: int) -> pa.Table:
        """A line for each stored row that a step draws on: `row`, its place in this batch, and
        its `source`, `epoch` and `_rowid`."""
        self._passes.check_state()
        return accounts.origins(self._chain, integer("step", step))
