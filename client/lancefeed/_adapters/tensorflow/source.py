"""The pipeline behind a `LanceDataset`. It is traced when it is first needed, so that chains are
cheap, and again if its rows change, as for the whole epochs after a resumed one."""

from dataclasses import dataclass, replace
from functools import partial

import tensorflow as tf

from lancefeed._adapters.tensorflow import pipeline
from lancefeed._adapters.tensorflow.private import builder_here
from lancefeed._adapters.tensorflow.start import Start
from lancefeed._adapters.tensorflow.steering import GraphSteering, Steering
from lancefeed._position.cursor import Cursor
from lancefeed._position.run import Run

_KEPT_PIPELINES = 2


@dataclass(frozen=True)
class _Built:
    first: Cursor
    dataset: tf.data.Dataset
    steering: Steering


class Source:
    def __init__(self, start: Start, in_graph: bool, split_index: tf.Tensor | None = None) -> None:
        self.start, self.in_graph = start, in_graph
        self._split_index, self._build = split_index, builder_here(in_graph)
        self._is_eager = tf.executing_eagerly()
        self._built: list[_Built] = []

    @property
    def run(self) -> Run:
        return self.start.run

    @property
    def current(self) -> tf.data.Dataset:
        self.start.settle()
        return self.pipeline_of(self.run.current)

    def pipeline_of(self, first: Cursor) -> tf.data.Dataset:
        return self._for(first).dataset

    def steering_of(self, first: Cursor) -> Steering:
        return self._for(first).steering

    def before_unseen_reader(self) -> None:
        if self.in_graph and self._is_eager:
            self.start.settle()
            steering = self.steering_of(self.run.current)
            steering.prepare()
            self.run.count.catch_up = steering.catch_up

    def _for(self, first: Cursor) -> _Built:
        for each in self._built:
            if each.first.reads_like(first):
                return each
        if self.run.stated_epoch is None:  # The pipeline counts its passes from the start.
            first = replace(first, epoch=0, earlier_passes=0)
        steering = (GraphSteering if self.in_graph else Steering)(self.start)
        build = partial(pipeline.build, first, self.in_graph, self._split_index, steering)
        self._built = [_Built(first, self._build(build), steering), *self._built][:_KEPT_PIPELINES]
        return self._built[0]
