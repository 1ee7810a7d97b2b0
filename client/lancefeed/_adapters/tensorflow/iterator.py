"""The iterator of a `LanceDataset`, or of what tf.data's methods have made of one."""

import json
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lancefeed._adapters.keras_fit import running_fit
from lancefeed._adapters.tensorflow.private import CountingIterator
from lancefeed._adapters.tensorflow.source import Source
from lancefeed._chain.earlier import as_format_3
from lancefeed._passes import Pass, Passes
from lancefeed._state.position import Position
from lancefeed_core.order.slice import Slice


def state_of(own: Pass, first_step: int = 0) -> dict[str, Any]:
    if own.given is None:
        raise ValueError(
            "this iterator has been read inside a graph, so Python has not counted its steps: use "
            "ds.state(step)"
        )
    return Position(own.chain, first_step + own.given // own.chain.order.split.width).state()


class LanceIterator(CountingIterator):
    def __init__(
        self, source: Source, over: Callable[[Any], tf.data.Dataset], gives_steps: bool
    ) -> None:
        self._source, self._over, self._gives_steps = source, over, gives_steps
        self._is_steered = False
        self._began: Pass | None = None
        pipeline = source.current  # a mistake raises before a pass is counted
        if not running_fit():  # which makes iterators before it knows the epoch, and some in vain
            pipeline = source.pipeline_of(self._own.chain)
        super().__init__(over(pipeline))

    def state(self) -> dict[str, Any]:
        """The position after the elements given so far, for `resume`."""
        if not self._gives_steps:
            raise ValueError(
                "tf.data's own methods have regrouped the elements: use ds.state(step) on the "
                "LanceDataset, or make those calls on it, before any map()"
            )
        return state_of(self._own, self._first_step)

    @property
    def _own(self) -> Pass:
        return self._began or self._begin(*self._source.start.begin())

    @property
    def _taken(self) -> int | None:
        return self._own.given

    @_taken.setter
    def _taken(self, count: int | None) -> None:
        self._own.given = count

    def _begin(self, own: Pass, step: int) -> Pass:
        self._began, self._first_step = own, step
        weakref.finalize(self, own.close)
        return own

    def _before_use(self) -> None:
        """A pipeline asks where to start only at its first element."""
        if not self._is_steered:
            own, source, self._is_steered = self._own, self._source, True
            with tf.init_scope():
                self._read_instead(self._over(source.pipeline_of(own.chain)))
            steering = source.steering_of(own.chain)
            steering.steer((own.number, self._first_step))
            source.passes.listen(steering.catch_up)

    def _end(self) -> None:
        self._own.has_ended = True

    def _rest(self, taken: int) -> Any:
        chain = self._own.chain
        if not self._gives_steps or chain.order.split.width > 1:
            return None
        rest = Passes(chain.then(Slice(self._first_step + taken)), self._source.passes.stats)
        return self._over(Source(rest, self._source.in_graph, None).current)

    def _note(self) -> str:
        """tf.data forgets the count of passes once it has prefetched to the end of one."""
        own, source = self._own, self._source
        steering = source.steering_of(own.chain)
        steering.catch_up()
        latest = source.passes.latest if not self._gives_steps else None  # under tf.data's repeat
        return json.dumps(
            {
                "pass": own.number,
                "latest": max(own.number, latest.number if latest else 0),
                "first_step": self._first_step,
                "given": own.given,
                "offset": steering.offset if self._is_steered else None,
                "is_format_3": any(table.means_as_format_3 for table in own.chain.tables),
            }
        )

    def _restore(self, note: str | None, load: Callable[[], Any]) -> Any:
        if note is None:
            return self._restore_earlier(load)
        saved, source = json.loads(note), self._source
        if saved["is_format_3"] and source.passes.chain.whole_stages is None:
            self._follow_format_3()
        chain, number = source.passes.chain, saved["pass"]
        if chain.counts_epochs:
            own = source.passes.begin(max(0, number - (chain.stated_pass or 0)))
        else:
            own = Pass(chain.at_pass(0) if chain.repeats else chain.at_epoch(number), None)
        self._begin(own, saved["first_step"])
        self._is_steered, own.given = False, saved["given"]
        self._before_use()
        if saved["offset"] is None:  # it had not been read
            return load()
        step = self._first_step if saved["latest"] == number else 0
        with source.steering_of(own.chain).restoring(saved["offset"], step):
            loaded = load()
        source.passes.catch_up(saved["latest"])
        return loaded

    def _restore_earlier(self, load: Callable[[], Any]) -> Any:
        """It is from a release that wrote no notes, or from inside a graph. Only loading tells."""
        source, error = self._source, None
        chain = source.passes.chain
        self._own.given, self._is_steered = None, True
        for each in (as_format_3(chain), chain):
            self._read_instead(self._over(source.pipeline_of(each)))
            steering = source.steering_of(each)
            try:
                with steering.restoring(0, 0):
                    loaded = load()
            except tf.errors.InvalidArgumentError as raised:
                error = error or raised
                continue
            if each is not chain:
                self._follow_format_3()
                source.passes.chain = each
            source.passes.listen(steering.catch_up)
            return loaded
        raise error or AssertionError

    def _follow_format_3(self) -> None:
        for table in self._source.passes.chain.tables:
            table.opening.is_format_3 = True
