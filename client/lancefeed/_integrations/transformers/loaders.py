"""What `lancefeed.Trainer` iterates in place of a DataLoader."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import Any

from lancefeed._adapters.numpy import FeedIterator, one_pass
from lancefeed._adapters.torch.iterator import Begun, TorchIterator
from lancefeed._adapters.torch.tracker import Leeway, Reader, Tracker
from lancefeed._chain.chain import Chain
from lancefeed._chain.table import FORMAT
from lancefeed._integrations import accelerate
from lancefeed._integrations.hosts.versions import at_agreed_versions
from lancefeed._integrations.private import attribute
from lancefeed._integrations.torch.tracked import with_split
from lancefeed._integrations.transformers import trl
from lancefeed._integrations.transformers.ahead import Ahead
from lancefeed._integrations.transformers.arranging import batched
from lancefeed._integrations.transformers.collating import Row
from lancefeed._integrations.transformers.collator import Collator
from lancefeed._position import stored
from lancefeed._position.cursor import Cursor
from lancefeed._position.run import Run
from lancefeed_core.arrays import ceil_div
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.located import VALID
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.split import Split

_IMAGE_THREADS = 2  # Each holds a step's pixels, which can take gigabytes.


class Weighted(dict):
    """Inputs whose mean loss counts for more or less than that of the others in their step."""

    weight = 1.0


class Filled(Weighted):
    """Inputs that are there only because every process must have some, or as many as the others."""

    weight = 0.0
    real: Row | None = None  # those of the rows that count, if any do
    rows = 0


class _Loader:
    """A process's rows of each global batch, collated."""

    def __init__(self, feed: Any, trainer: Any, batch_size: int) -> None:
        if feed._chain.form.supervised:
            raise ValueError("the Trainer gives a model columns by name: leave as_supervised() out")
        self.dataset, self.batch_size = feed, batch_size
        self.split, self.collate = _data_parallel(trainer), Collator(feed._chain, trainer)
        self.rows, self.objects = self.collate.rows, self.collate.objects

    @cached_property
    def any_row(self) -> Row:
        feed = self.dataset if self.dataset._chain.order.batch else self.dataset.batch(1)
        first = feed._run.origin.map(lambda chain: replace(chain, cuts=())).then(Slice(count=1))
        return self.rows(next(one_pass(feed._run, first, self.objects)))[0]


def _data_parallel(trainer: Any) -> Split:
    """Returns how many processes have batches of their own, and which of them this is."""
    if trainer.get_sp_size() > 1:
        raise ValueError(accelerate.SEQUENCE_PARALLELISM)
    alike = trainer.get_tp_size() * trainer.get_cp_size()
    return Split(trainer.args.world_size // alike, trainer.args.process_index // alike)


def _agreed(feed: Any) -> Any:
    return feed._starting_at(at_agreed_versions(feed._run.origin))


class TrainLoader(_Loader):
    """One step of the Feed is one step of the optimizer, however that is divided."""

    def __init__(self, feed: Any, trainer: Any, leeway: Leeway, meaning: int) -> None:
        """Builds the Trainer's loader. `meaning` is that of the state which it will load."""
        feed = _agreed(feed)
        super().__init__(feed, trainer, attribute("transformers", trainer, "_train_batch_size"))
        self.needs_labels = meaning == FORMAT and trl.drops_rows(trainer, feed)
        if self.needs_labels:
            feed = trl.with_labels(feed, trainer)
        self.parts = trainer.args.gradient_accumulation_steps
        rows = self.batch_size * self.split.count * self.parts
        run = batched(feed, trainer.args, rows, stored.is_shuffled_by_trainer(meaning))
        self.tracker = Tracker(run, leeway)
        self.set_epoch = self.tracker.set_epoch
        self._threads = trainer.args.dataloader_num_workers or _IMAGE_THREADS

    def __len__(self) -> int:
        whole = self.tracker.start.whole_chain
        if (steps := whole.order.steps) is None:
            raise TypeError("an endless Feed has no length")
        return steps and (steps - 1) * self.parts + self._parts_for(_rows_in(whole, steps - 1))

    def __iter__(self) -> Iterator[Row]:
        self.tracker.expect_pass()
        reader = Reader(partial(with_split, split=self.split), as_objects=self.objects)
        if self.collate.images:
            return Steps(TorchIterator(partial(self._begin_ahead, reader), list))
        # A user's collator may draw random numbers, so it runs in its turn.
        begin = partial(self.tracker.begin, reader)
        return Steps(TorchIterator(begin, lambda batch: self._inputs(self.tracker.cursor, batch)))

    def _begin_ahead(self, reader: Reader) -> Begun:
        batches, progress, on_giving = self.tracker.begin(reader)
        assert isinstance(batches, FeedIterator)
        start = self.tracker.cursor

        def prepare(step: int, batch: dict[str, Any]) -> list[Row]:
            return self._inputs(start.after(step), batch)

        return Ahead(batches, prepare, self._threads), progress, on_giving

    def _parts_for(self, rows: int) -> int:
        """Returns the number of accumulation steps that these rows are cut into.

        The Trainer allows fewer only in an epoch's last step.
        """
        if isinstance(self.tracker.run.start.chain.order.batch, Classed):
            return self.parts
        return ceil_div(rows, self.batch_size * self.split.count)

    def _inputs(self, cursor: Cursor, batch: dict[str, Any]) -> list[Row]:
        rows = self.rows(batch)
        total = _rows_in(cursor.chain, cursor.step)
        count = self._parts_for(total)

        def inputs(own: list[Row]) -> Row:
            if not own:
                return Filled(self.collate([self.any_row]))
            found = Weighted(self.collate(own))
            found.weight = len(own) * count * self.split.count / total
            return found

        edges = (len(rows) * part // count for part in range(count + 1))
        return [inputs(rows[start:stop]) for start, stop in pairwise(edges)]


def _rows_in(chain: Chain, step: int) -> int:
    return int(chain.order.split_sizes(step, step + 1).sum())


class Steps(Iterator[Row]):
    def __init__(self, steps: Iterator[list[Row]]) -> None:
        self._steps, self.count = steps, 0
        self._inputs = (inputs for step in iter(self.next_step, []) for inputs in step)

    def __next__(self) -> Row:
        return next(self._inputs)

    def next_step(self) -> list[Row]:
        """Gives all the inputs of one step of the optimizer, or none at the epoch's end."""
        accelerate.end_xla_step()
        self.count += 1
        return next(self._steps, [])


class EvalLoader(_Loader):
    def __init__(self, feed: Any, trainer: Any) -> None:
        if feed._chain.order.steps is None:
            raise ValueError("evaluation would never end on this Feed: add take(rows)")
        if feed._chain.order.batch:
            raise ValueError("the Trainer makes the batches to evaluate on: leave batch() out")
        super().__init__(_agreed(feed), trainer, trainer.args.eval_batch_size)
        self._global_rows = self.batch_size * self.split.count
        run = self.dataset.batch(self._global_rows, pad_remainder=True)._run
        self._run = run.only(run.origin)
        if isinstance(run.start.chain.order.batch, Classed) and self.split.count > 1:
            raise ValueError("on several processes, evaluate on images of one size")

    def __len__(self) -> int:
        return self._run.start.rest.order.end

    def __iter__(self) -> Iterator[Row]:
        with accelerate.as_active_loader(self._remainder) as ending:
            for step, rows in enumerate(self._own_rows(), 1):
                ending.end_of_dataloader = step == len(self)
                is_short = ending.end_of_dataloader and ending.remainder
                yield self._filled(rows) if is_short else self.collate(rows)
                accelerate.end_xla_step()

    @property
    def _remainder(self) -> int:
        return accelerate.remainder_of(self._run.start.rest)

    def _own_rows(self) -> Iterator[list[Row]]:
        return self._rows_by_step(with_split(self._run, self.split))

    def _rows_by_step(self, run: Run) -> Iterator[list[Row]]:
        with one_pass(run, run.start, self.objects) as batches:
            for batch in batches:
                count = int(batch.pop(VALID).sum())
                yield self.rows(batch, count)

    def _filled(self, rows: list[Row]) -> Filled:
        copies = (rows[-1:] or [self.any_row]) * (self.batch_size - len(rows))
        filled = Filled(self.collate(rows + copies))
        filled.real, filled.rows = self.collate(rows) if rows else None, self.batch_size
        return filled


class LabelledLoader(EvalLoader):
    """Leaves out the rows without a label, as TRL does. Only reading tells which those are, so
    each process reads all the rows, and once more to count them."""

    def __len__(self) -> int:
        return ceil_div(self._count, self._global_rows)

    @property
    def _remainder(self) -> int:
        return self._count % self._global_rows

    @cached_property
    def _count(self) -> int:
        return sum(1 for _ in self._labelled())

    def _labelled(self) -> Iterator[Row]:
        return (row for rows in self._rows_by_step(self._run) for row in rows if trl.has_label(row))

    def _own_rows(self) -> Iterator[list[Row]]:
        rows, first = self._labelled(), self.split.index * self.batch_size
        while batch := list(islice(rows, self._global_rows)):
            yield batch[first : first + self.batch_size]
