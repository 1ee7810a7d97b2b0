"""How a chain over one table goes on from a state, with another batch size if that is allowed."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

from lancefeed._chain.chain import Chain
from lancefeed._chain.comparing import Mismatch, State, as_saved_table
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.order import Order
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.stage import Stage

log = logging.getLogger("lancefeed")


class Resumed(NamedTuple):
    written: Chain  # at the state's versions
    going_on: Chain | None = None  # what stands for it, if the run has ever changed
    steps_before: int = 0  # the run's steps before the first of that


def resumed_table(chain: Chain, saved: State, allow_changes: bool) -> Resumed:
    size, saved_size = chain.order.batching[0].rows, batch_size_in(saved["stages"])
    is_changed = allow_changes and chain.order.batch and saved_size not in (None, size)
    before = with_batch_size(chain, saved_size if is_changed else size)
    before = as_saved_table(before, saved, saved["format"])
    since = saved.get("since", {})
    old = _rebatched(before, since["rows"], since["batch"]) if "batch" in since else before
    if not is_changed:
        return Resumed(before, old if since else None, since.get("step", 0))
    written = replace(with_batch_size(before, size), split=chain.split)
    own_step = saved["step"] - since.get("step", 0)
    batch, level = old.order.batching
    if not (len(level.later) < 2 and all(isinstance(each, Repeat) for each in level.later)):
        raise Mismatch("batch size", "that cannot change where shard, take or skip count batches")
    cycles, within = (
        divmod(own_step, level.length) if level.later and level.length else (0, own_step)
    )
    if batch.measured_column:
        steps = written.order.batching[1].length or 0
        if within not in (0, level.length):
            raise Mismatch(
                "batch size",
                "bucket_by sorts each epoch's rows into batches of one size, so that can change "
                f"only at an epoch's end, which is in {(level.length or 0) - within:,} steps",
            )
        found = Resumed(written, written, saved["step"] - (cycles + bool(within)) * steps)
    else:
        once = Order(old.order.rows, old.stages[: len(old.stages) - len(level.later)])
        start = cycles * (level.inner.length or 0) + once.rows_before(within)
        going_on = _rebatched(written, start, since.get("batch", saved_size))
        found = Resumed(written, going_on, saved["step"])
    log_changes(saved, [f"batch size {saved_size} to {size}"])
    return found


def _rebatched(chain: Chain, start: int, first_rows: int) -> Chain:
    """A repeat of the batches moves before them, so that the first epoch can be a shorter one."""
    chain.require("rebatch", "a change of the batch size")
    batch, level = chain.order.batching
    period = (level.inner.length or 0) if level.later else 0
    rebatch = Rebatch(batch.rows, batch.remainder, start, first_rows, period)
    return replace(
        chain, stages=(*chain.stages[: chain.stages.index(batch)], *level.later, rebatch)
    )


def batch_size_in(stages: list[dict[str, Any]]) -> int | None:
    sizes = (
        each[kind].get("rows") for each in stages for kind in each.keys() & {"batch", "bucket"}
    )
    return next(sizes, None)


def with_batch_size(chain: Chain, rows: Any) -> Chain:
    """Without its split, unless the size is its own, since that may not divide another."""
    if not chain.order.batch or chain.order.batch.rows == rows:
        return chain
    stages: tuple[Stage, ...] = tuple(
        replace(each, rows=rows) if isinstance(each, Batch) else each for each in chain.stages
    )
    return replace(chain, stages=stages, split=None)


def log_changes(saved: State, changes: list[str]) -> None:
    log.warning("resuming at step %d with changes: %s", saved["step"], "; ".join(changes)[:2000])
