"""What `lancefeed.Trainer` iterates in place of a DataLoader."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from lancefeed._adapters.numpy import one_pass
from lancefeed._adapters.torch import trl
from lancefeed._adapters.torch.arranging import batched
from lancefeed._adapters.torch.collating import Row, object_columns, rows_of
from lancefeed._adapters.torch.cursor import Cursor, Leeway
from lancefeed._adapters.torch.loader import known_to_accelerate
from lancefeed._adapters.torch.packs import PackCollator, is_packed, is_stock
from lancefeed._adapters.torch.ranks import SEQUENCE_PARALLELISM
from lancefeed._calls.calls import Calls
from lancefeed._chain.chain import Chain
from lancefeed._state.agreement import Agreement
from lancefeed_core.arrays import ceil_div
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.located import VALID
from lancefeed_core.order.split import Split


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

    def __init__(self, feed: Calls, trainer: Any, batch_size: int) -> None:
        chain = feed._chain
        if chain.form.supervised:
            raise ValueError("the Trainer gives a model columns by name: leave as_supervised() out")
        self.dataset, self.batch_size, self.stats = feed, batch_size, feed._passes.stats
        self.split, self.objects = _data_parallel(trainer), object_columns(chain)
        self.packs: PackCollator | None = None
        theirs = trainer._get_collator_with_removed_columns(trainer.data_collator)
        self._as_arrays = is_packed(chain) and is_stock(trainer.data_collator)
        if is_packed(chain):
            _check_can_keep_apart(trainer)
            self.packs = PackCollator(chain, trainer.model, None if self._as_arrays else theirs)
        prepared = dict if self.packs else trl.preparation(trainer, chain.storage_schema.names)
        self.collate = self.packs or (lambda rows: theirs(list(map(prepared, rows))))

    def own_part(self, chain: Chain) -> Chain:
        return chain.with_split(self.split)

    def rows(self, batch: dict[str, Any], count: int | None = None) -> list[Row]:
        return rows_of(batch, self.dataset._chain.storage_schema, self._as_arrays, count)

    @cached_property
    def any_row(self) -> Row:
        feed = self.dataset if self.dataset._chain.order.batch else self.dataset.batch(1)
        return self.rows(next(one_pass(feed.take(1)._chain, self.stats, self.objects)))[0]


def _data_parallel(trainer: Any) -> Split:
    """How many processes have batches of their own, and which of them this is."""
    if trainer.get_sp_size() > 1:
        raise ValueError(SEQUENCE_PARALLELISM)
    alike = trainer.get_tp_size() * trainer.get_cp_size()
    return Split(trainer.args.world_size // alike, trainer.args.process_index // alike)


def _check_can_keep_apart(trainer: Any) -> None:
    if trainer.get_cp_size() > 1:
        raise ValueError(
            "context parallelism lets each packed document see those before it: leave pack() out. "
            "To train across the borders, leave segment_ids and positions out with select()"
        )
    if trainer.args.n_gpu > 1:
        raise ValueError("start a process for each GPU, as torchrun does, to train on packed rows")


class TrainLoader(_Loader):
    """One step of the Feed is one step of the optimizer, however that is divided."""

    def __init__(self, feed: Calls, trainer: Any, leeway: Leeway, is_as_written: bool) -> None:
        super().__init__(feed, trainer, trainer._train_batch_size)
        self.parts = trainer.args.gradient_accumulation_steps
        rows = self.batch_size * self.split.count * self.parts
        chain = batched(feed, trainer.args, rows, is_as_written)
        self.cursor = Cursor(chain, self.stats, leeway)
        self.cursor.as_objects, self.set_epoch = self.objects, self.cursor.set_epoch
        self.cursor.agree()

    def __len__(self) -> int:
        whole = self.cursor.start.chain.whole
        if (steps := whole.order.steps) is None:
            raise TypeError("an endless Feed has no length")
        return steps and (steps - 1) * self.parts + self._parts_for(_rows_in(whole, steps - 1))

    def __iter__(self) -> Iterator[Row]:
        return Steps(self.cursor.new_pass(self.own_part, self._inputs))

    def _parts_for(self, rows: int) -> int:
        """The Trainer allows fewer only in an epoch's last step."""
        if isinstance(self.cursor.chain.order.batch, Classed):
            return self.parts
        return ceil_div(rows, self.batch_size * self.split.count)

    def _inputs(self, batch: dict[str, Any]) -> list[Row]:
        rows, position = self.rows(batch), self.cursor.position
        total = _rows_in(position.chain, position.step)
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
        self.steps, self._inputs = steps, (inputs for step in steps for inputs in step)

    def __next__(self) -> Row:
        return next(self._inputs)


class EvalLoader(_Loader):
    def __init__(self, feed: Calls, trainer: Any) -> None:
        if feed._chain.order.steps is None:
            raise ValueError("evaluation would never end on this Feed: add take(rows)")
        if feed._chain.order.batch:
            raise ValueError("the Trainer makes the batches to evaluate on: leave batch() out")
        feed = feed._derive(Agreement().on(feed._chain))
        super().__init__(feed, trainer, trainer.args.eval_batch_size)
        self.batched = feed.batch(self.batch_size * self.split.count, pad_remainder=True)._chain
        if isinstance(self.batched.order.batch, Classed) and self.split.count > 1:
            raise ValueError("on several processes, evaluate on images of one size")

    def __len__(self) -> int:
        return self.batched.order.end

    def __iter__(self) -> Iterator[Row]:
        batches = one_pass(self.own_part(self.batched), self.stats, self.objects)
        with known_to_accelerate(self.batched) as ending:
            for step, batch in enumerate(batches, 1):
                count = int(batch.pop(VALID).sum())
                rows, ending.end_of_dataloader = self.rows(batch, count), step == len(self)
                if not (ending.end_of_dataloader and ending.remainder):
                    yield self.collate(rows)
                    continue
                copies = (rows[-1:] or [self.any_row]) * (self.batch_size - count)
                filled = Filled(self.collate(rows + copies))
                filled.real, filled.rows = self.collate(rows) if rows else None, self.batch_size
                yield filled
