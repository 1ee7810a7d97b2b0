"""The pipeline behind a `LanceDataset`. It is traced when it is first needed, so that chains are
cheap, and again if its rows change, as for the whole epochs after a resumed one."""

from dataclasses import dataclass, replace
from functools import partial

import tensorflow as tf

from lancefeed._adapters.tensorflow import pipeline
from lancefeed._adapters.tensorflow.private import builder_here
from lancefeed._adapters.tensorflow.start import Start
from lancefeed._adapters.tensorflow.steering import GraphSteering, Steering
from lancefeed._chain.chain import Chain
from lancefeed._passes import Passes

_KEPT_PIPELINES = 2


@dataclass(frozen=True)
class _Built:
    chain: Chain
    dataset: tf.data.Dataset
    steering: Steering


class Source:
    def __init__(self, passes: Passes, in_graph: bool, split_index: tf.Tensor | None) -> None:
        self.passes, self.start, self.in_graph = passes, Start(passes), in_graph
        self._split_index, self._build = split_index, builder_here(in_graph)
        self._is_eager = tf.executing_eagerly()
        self._built: list[_Built] = []

    @property
    def current(self) -> tf.data.Dataset:
        self.start.keep_to_backup()
        return self.pipeline_of(self.passes.current)

    def whole_for_fit(self) -> Chain | None:
        """Keras ends every epoch after the length that it saw first."""
        self.start.keep_to_backup()
        chain = self.passes.chain
        return chain.at_pass(1) if chain.counts_on and self.start.own_fit() else None

    def pipeline_of(self, chain: Chain) -> tf.data.Dataset:
        return self._for(chain).dataset

    def steering_of(self, chain: Chain) -> Steering:
        return self._for(chain).steering

    def before_unseen_reader(self) -> None:
        if self.in_graph and self._is_eager:
            self.start.keep_to_backup()
            steering = self.steering_of(self.passes.current)
            steering.prepare()
            self.passes.listen(steering.catch_up)

    def _for(self, chain: Chain) -> _Built:
        for each in self._built:
            if (each.chain.input, each.chain.order) == (chain.input, chain.order):
                return each
        if self.passes.chain.epoch is None:  # so that the pipeline counts from the start
            chain = replace(chain, epoch=None, earlier_passes=0)
        steering = (GraphSteering if self.in_graph else Steering)(self.start)
        build = partial(pipeline.build, chain, self.in_graph, self._split_index, steering)
        self._built = [_Built(chain, self._build(build), steering), *self._built][:_KEPT_PIPELINES]
        return self._built[0]
