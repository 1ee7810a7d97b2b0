"""What tf.data's own methods make of a `LanceDataset`. Its iterators still count passes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from lancefeed._adapters.tensorflow.iterator import LanceIterator
from lancefeed._adapters.tensorflow.private import StandIn, options_of
from lancefeed._adapters.tensorflow.source import Source

Dataset: TypeAlias = tf.data.Dataset
_ONE_FOR_ONE = ("map", "prefetch", "with_options")
_OTHERS = (
    *("batch", "padded_batch", "ragged_batch", "sparse_batch", "rebatch", "unbatch", "window"),
    *("bucket_by_sequence_length", "group_by_window", "flat_map", "interleave", "enumerate"),
    *("filter", "ignore_errors", "scan", "take_while", "unique", "rejection_resample"),
    *("shuffle", "take", "skip", "shard", "repeat", "cache", "concatenate"),
)


class Followed(StandIn):
    _source: Source
    _is_one_for_one = True

    def _over(self, pipeline: Dataset) -> Dataset:
        """Returns the same calls, made on another dataset."""
        return pipeline

    def _at(self, pipeline: Dataset) -> Dataset:
        """Does what `_over` does, but makes a dataset such as a cache only once for a pipeline."""
        return pipeline

    @property
    def _current(self) -> Dataset:
        return self._at(self._source.current)

    def _before_unseen_reader(self) -> None:
        self._source.before_unseen_reader()

    def __iter__(self) -> Any:
        if not tf.executing_eagerly():
            return super().__iter__()
        return LanceIterator(self._source, self._at, self._is_one_for_one)


class Derived(Followed):
    def __init__(self, parent: Followed, name: str, call: Callable[[Dataset], Dataset]) -> None:
        self._parent, self._call, self._source = parent, call, parent._source
        self._tf_call = name
        self._is_one_for_one = parent._is_one_for_one and name in _ONE_FOR_ONE
        self._made: tuple[Dataset | None, Any] = None, None
        super().__init__(options_of(self._current))

    def __getattr__(self, name: str) -> Any:
        """Says where one of lancefeed's own calls belongs."""
        calls: list[str] = []
        root: Followed = self
        while not name.startswith("_") and isinstance(root, Derived):
            calls, root = [*calls, root._tf_call], root._parent
        if calls and hasattr(type(root), name):
            raise AttributeError(
                f"tf.data's {calls[-1]}() gives a plain dataset, which has no {name!r}: use "
                f"{name} on the LanceDataset, before {calls[-1]}()"
            )
        raise AttributeError(f"this tf.data.Dataset has no attribute {name!r}")

    def cardinality(self) -> tf.Tensor:
        start = self._source.start.for_length
        if start.reads_like(self._source.run.current):
            return self._current.cardinality()
        return self._over(self._source.pipeline_of(start)).cardinality()

    def repeat(self, count: Any = None, name: str | None = None) -> Dataset:
        run = self._source.run
        chain, is_midway = run.start.rest, run.start.rest.stages != run.start.whole_chain.stages
        is_stuck = run.stated_epoch is not None and (chain.varies_by_epoch or is_midway)
        if not is_stuck or chain.order.steps is None:
            return _followed("repeat")(self, count, name)
        if not self._is_one_for_one:
            raise ValueError(
                "tf.data's repeat() would give the stated or resumed epoch again and again: call "
                "repeat() on the LanceDataset, before tf.data's own methods"
            )
        root: Any = self._parent
        while isinstance(root, Derived):
            root = root._parent
        return self._over(root.repeat(count))

    def _over(self, pipeline: Dataset) -> Dataset:
        return self._call(self._parent._over(pipeline))

    def _at(self, pipeline: Dataset) -> Dataset:
        if self._made[0] is not pipeline:
            self._made = pipeline, self._call(self._parent._at(pipeline))
        return self._made[1]


def _followed(name: str) -> Callable[..., Dataset]:
    def method(self: Followed, *arguments: Any, **options: Any) -> Dataset:
        if not tf.executing_eagerly():
            return getattr(Dataset, name)(self, *arguments, **options)
        return Derived(self, name, lambda dataset: _own(dataset, name)(*arguments, **options))

    method.__name__, method.__doc__ = name, getattr(Dataset, name).__doc__
    return method


def _own(dataset: Dataset, name: str) -> Callable[..., Dataset]:
    """Returns tf.data's method, also where a `LanceDataset` has one of that name."""
    return getattr(Followed if isinstance(dataset, Followed) else Dataset, name).__get__(dataset)


for _name in (*_ONE_FOR_ONE, *_OTHERS):
    setattr(Followed, _name, _followed(_name))
