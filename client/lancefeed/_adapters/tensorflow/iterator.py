"""The iterator of a `LanceDataset`, or of what tf.data's methods have made of one."""

import json
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from lancefeed._adapters.closing import Closable
from lancefeed._adapters.tensorflow.private import CountingIterator
from lancefeed._adapters.tensorflow.source import Source
from lancefeed._adapters.tensorflow.start import Start
from lancefeed._position import stored
from lancefeed._position.formats import state_dict
from lancefeed._position.passes import Pass
from lancefeed._position.pins import pin_meaning


def state_of(own: Pass, first_step: int) -> dict[str, Any]:
    if own.progress.given is None:
        raise ValueError(
            "this iterator has been read inside a graph, so Python has not counted its steps: use "
            "ds.state(step)"
        )
    width = own.start.chain.order.split.width
    return state_dict(own.start.after(first_step + own.progress.given // width))


class LanceIterator(Closable, CountingIterator):
    def __init__(
        self, source: Source, over: Callable[[Any], tf.data.Dataset], gives_steps: bool
    ) -> None:
        self._source, self._over, self._gives_steps = source, over, gives_steps
        self._is_steered = False
        self._began: Pass | None = None
        pipeline = source.current  # a mistake raises before a pass is counted
        if not source.start.is_deferred:
            pipeline = source.pipeline_of(self._own.start)
        super().__init__(over(pipeline))

    def state(self) -> dict[str, Any]:
        """Returns the position after the elements given so far, for `resume`."""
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
        return self._own.progress.given

    @_taken.setter
    def _taken(self, count: int | None) -> None:
        self._own.progress.reach(count)

    def _begin(self, own: Pass, step: int) -> Pass:
        if self._began:
            self._began.progress.close()
        self._began, self._first_step = own, step
        weakref.finalize(self, own.progress.close)
        return own

    def _before_use(self) -> None:
        """Tells the pipeline where to start, before it is first read.

        A pipeline asks where to start only at its first element.
        """
        self._check_open()
        if not self._is_steered:
            start, source = self._own.start, self._source
            source.run.check_hosts(start.whole_chain)
            self._is_steered = True
            with tf.init_scope():
                self._read_instead(self._over(source.pipeline_of(start)))
            steering = source.steering_of(start)
            steering.steer((start.pass_number, self._first_step))
            source.run.count.catch_up = steering.catch_up

    def _end(self) -> None:
        self._own.progress.end()

    def _release(self) -> None:
        if self._began:
            self._began.progress.close()
        self._drop_pipeline()

    def _rest(self, taken: int) -> Any:
        start = self._own.start
        if not self._gives_steps or start.chain.order.split.width > 1:
            return None
        rest = self._source.run.only(start.after(self._first_step + taken))
        return self._over(Source(Start(rest), self._source.in_graph).current)

    def _note(self) -> str:
        """Returns the note of the pass that a checkpoint holds.

        tf.data forgets the count of passes once it has prefetched to the end of one.
        """
        self._check_open()
        start, run = self._own.start, self._source.run
        steering = self._source.steering_of(start)
        steering.catch_up()
        latest = run.count.latest if not self._gives_steps else None  # under tf.data's repeat
        latest_number = run.pass_at(latest.index).pass_number if latest else 0
        return json.dumps(
            {
                "pass": start.pass_number,
                "latest": max(start.pass_number, latest_number),
                "first_step": self._first_step,
                "given": self._own.progress.given,
                "offset": steering.offset if self._is_steered else None,
                "meaning": min(table.meaning for table in start.chain.tables),
            }
        )

    def _restore(self, note: str | None, load: Callable[[], Any]) -> Any:
        if note is None:
            return self._restore_unnoted(load)
        saved, run = stored.upgraded_note(json.loads(note)), self._source.run
        if not run.is_resumed:
            pin_meaning(run.start.chain, saved["meaning"])
        number, origin = saved["pass"], run.origin
        if run.is_stated:
            own = run.begin_at(origin if origin.chain.repeats else origin.at_epoch(number))
        else:
            own = run.begin(max(0, number - origin.pass_number))
        self._begin(own, saved["first_step"]).progress.reach(saved["given"])
        self._is_steered = False
        self._before_use()
        if saved["offset"] is None:  # it had not been read
            return load()
        step = self._first_step if saved["latest"] == number else 0
        with self._source.steering_of(own.start).restoring(saved["offset"], step):
            loaded = load()
        run.catch_up(saved["latest"])
        return loaded

    def _restore_unnoted(self, load: Callable[[], Any]) -> Any:
        """Restores a checkpoint from a release that wrote no notes, or from inside a graph.

        Only loading tells.
        """
        source, errors = self._source, []
        self._taken, self._is_steered = None, True
        for meaning in stored.UNNOTED_MEANINGS:
            start = source.run.origin.map(partial(stored.with_meaning, meaning=meaning))
            self._read_instead(self._over(source.pipeline_of(start)))
            steering = source.steering_of(start)
            try:
                with steering.restoring(0, 0):
                    loaded = load()
            except tf.errors.InvalidArgumentError as error:
                errors.append(error)
                continue
            pin_meaning(start.chain, meaning)
            source.start.run = replace(source.run, start=start)
            self._began = self._own._replace(start=start)
            source.run.count.catch_up = steering.catch_up
            return loaded
        raise errors[0]
