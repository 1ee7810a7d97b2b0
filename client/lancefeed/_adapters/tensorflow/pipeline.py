"""A chain as a tf.data graph: step numbers, mapped through a fetch, cut into elements.

Iterator checkpoints record this graph's stages by name, and the number of tensors between them, so
those must stay as they are. How many steps a chunk holds may change.

A chunk that fails, meets an outage or turns out too large is *deferred*: it goes on as a note of
its steps, which are fetched one by one when they are needed. So each failure has its own step.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from lancefeed._adapters.reading import Reading
from lancefeed._adapters.tensorflow.assemble import assemble
from lancefeed._adapters.tensorflow.epochs import epoch_of, random_marks
from lancefeed._adapters.tensorflow.graph.transport import GraphTransport
from lancefeed._adapters.tensorflow.present import only_row, present, yielding
from lancefeed._adapters.tensorflow.private import map_inline
from lancefeed._adapters.tensorflow.steering import Steering
from lancefeed._adapters.tensorflow.stream import StreamTransport
from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import fingerprint
from lancefeed._position import stored
from lancefeed._position.cursor import Cursor

Dataset: TypeAlias = tf.data.Dataset
_PREFETCH_CHUNKS = 2
_PREFETCH_ELEMENTS = 2  # any of them may be huge, or fail in an outage
_DEFERRED = -1  # in place of the first element's start, which is zero
_FOREIGN = (
    "the iterator checkpoint is from another version, filter, seed, batch size or split. Give "
    "from_lance the version that was used then, or use state() and resume()"
)
_MIDWAY_AGAIN = (
    "a resumed dataset is read for a second time inside a graph, where it would start midway "
    "again: call repeat() before resume(), or state the epoch with epoch(n)"
)


def options(chain: Chain, in_graph: bool) -> tf.data.Options:
    result = tf.data.Options()
    if chain.split:
        result.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if in_graph:  # the RPC ops count as state, but hold no position
        result.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    return result


def cardinality(chain: Chain) -> int:
    order = chain.order
    return tf.data.INFINITE_CARDINALITY if order.steps is None else order.steps * order.split.width


def build(
    first: Cursor, in_graph: bool, split_index: tf.Tensor | None, steering: Steering
) -> Dataset:
    chain, reading = first.rest, Reading.of(first, steering.start.run.stats, is_paged=in_graph)
    transport = GraphTransport(reading, split_index) if in_graph else StreamTransport(reading)
    dataset = _Pipeline(reading, transport, steering).elements()
    if chain.form.yield_fn:
        dataset = dataset.map(yielding(chain.form))
    dataset = _with_cardinality(dataset, cardinality(chain))
    if chain.order.batch:
        dataset = dataset.prefetch(_PREFETCH_ELEMENTS * chain.order.split.width)
    return dataset.with_options(options(chain, in_graph))


@dataclass(frozen=True)
class _Pipeline:
    reading: Reading
    transport: GraphTransport | StreamTransport
    steering: Steering

    def elements(self) -> Dataset:
        reading, is_whole = self.reading, self._is_whole
        batch = reading.chain.order.batch

        def element(index: tf.Tensor, buffers: tuple[tf.Tensor, ...]) -> Any:
            tensors = assemble(
                reading.layout,
                buffers,
                None if is_whole else index,
                reading.static_rows,
                reading.padded_rows is not None,
            )
            presented = present(reading.layout, tensors, reading.form)
            return presented if batch or is_whole else tf.nest.map_structure(only_row, presented)

        def opened(*buffers: tf.Tensor) -> Dataset:
            return tf.cond(
                buffers[0][0] == _DEFERRED,
                _as_written(lambda: self._one_by_one(*tf.unstack(buffers[0][1:], 3))),
                _as_written(lambda: self._numbered(*buffers)),
            )

        # A map inside the flat_map would have its function set up again for every chunk.
        elements = map_inline(self._chunks().flat_map(_as_written(opened)), element)
        return elements.unbatch() if is_whole and not batch else elements

    @property
    def _is_whole(self) -> bool:
        """Tells whether a chunk is assembled at once. If not, each of its elements is."""
        chain = self.reading.chain
        if chain.order.batch:
            return self.reading.pieces.untimed_chunk_steps * chain.order.split.width == 1
        return not chain.form.depends_on_neighbours(self.reading.layout.leaves)

    def _chunks(self) -> Dataset:
        chain, transport = self.reading.chain, self.transport
        end, chunk_steps = chain.order.end, self.reading.pieces.chunk_steps
        cursor = self.reading.start
        identities = _identities(cursor)

        is_counted = self.steering.start.run.passes_differ
        is_midway = chain.stages != cursor.whole_chain.stages and chain.order.steps is not None

        def start(mark: tf.Tensor) -> tuple[tf.Tensor, str]:
            """Returns the counted pass and the pipeline's identity.

            tf.data runs this far ahead, so it cannot ask where to start.
            """
            first = tf.constant(cursor.pass_number, tf.int64)
            return first + epoch_of(mark) if is_counted else first, identities[0]

        def open_pass(counted: tf.Tensor, saved_identity: tf.Tensor) -> Dataset:
            # Restoring a checkpoint runs this again, on the values that were saved.
            is_ours = tf.reduce_any(saved_identity == identities)
            with tf.control_dependencies([tf.Assert(is_ours, [_FOREIGN])]):
                number, step = tf.unstack(self.steering.position(tf.identity(counted)), 2)
            checks = [tf.Assert(number == cursor.pass_number, [_MIDWAY_AGAIN])] if is_midway else []
            with tf.control_dependencies(checks):
                handle = transport.open(tf.identity(number), end)
            return Dataset.from_tensors((number, step, handle)).repeat()

        def fetch(first: tf.Tensor, opened: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
            number, skipped, handle = opened
            first = tf.minimum(first + skipped, end)
            stop = tf.minimum(first + chunk_steps, end)
            starts, *rest = transport.fetch(handle, first, stop, may_defer=True)
            note = tf.stack([tf.constant(_DEFERRED, tf.int64), number, first, stop])
            is_deferred = tf.size(starts) == 0
            note_size = tf.where(is_deferred, tf.size(note), 0)
            return tf.concat([starts, note[:note_size]], 0), *rest

        passes = random_marks().map(_as_written(start)).flat_map(_as_written(open_pass))
        calls = Dataset.zip(Dataset.range(0, end, chunk_steps), passes)
        return map_inline(calls, fetch, transport.parallel_calls).prefetch(_PREFETCH_CHUNKS)

    def _numbered(self, *buffers: tf.Tensor) -> Dataset:
        count = 1 if self._is_whole else tf.size(buffers[0], tf.int64) - 1
        return Dataset.zip(Dataset.range(count), Dataset.from_tensors(buffers).repeat())

    def _one_by_one(self, number: tf.Tensor, first: tf.Tensor, stop: tf.Tensor) -> Dataset:
        def fetch(step: tf.Tensor, handle: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(self.transport.fetch(handle, step, step + 1, may_defer=False))

        handles = Dataset.from_tensors(self.transport.open(number, stop)).repeat()
        calls = Dataset.zip(Dataset.range(first, stop), handles)
        # The RPC ops hang under a map that has no thread of its own.
        steps = map_inline(calls, fetch, min(1, self.transport.parallel_calls))
        return steps.flat_map(_as_written(lambda *buffers: self._numbered(*buffers)))


def _identities(first: Cursor) -> list[str]:
    """Returns what a checkpoint of this pipeline may say it is of. New ones say the first."""
    chain, split = first.rest, first.rest.order.split
    epoch = first.epoch if chain.repeats else 0  # Otherwise the checkpoint holds it.
    earlier = stored.earlier_fingerprints(chain, epoch, first.earlier_passes)
    prints = [fingerprint(chain, epoch), *earlier]
    return [f"{each}/{split.index}+{split.width}/{split.count}" for each in prints]


def _with_cardinality(dataset: Dataset, count: int) -> Dataset:
    """States a length without checking it, as `take` does for an input that seems endless.

    `assert_cardinality` would fail under tf.data service's dynamic sharding, where each worker
    sees only some elements, and would make `ignore_errors` loop for ever.
    """

    def of_our_spec(_: tf.Tensor) -> Dataset:
        variant = tf.data.experimental.to_variant(Dataset.range(0))
        return tf.data.experimental.from_variant(variant, dataset.element_spec)

    never_read = Dataset.range(0).flat_map(_as_written(of_our_spec)).repeat()
    always_first = Dataset.from_tensors(tf.constant(0, tf.int64)).repeat()
    return Dataset.choose_from_datasets([dataset, never_read], always_first).take(count)


def _as_written(function: Any) -> Any:
    """Turns AutoGraph off for a function.

    Our functions need no AutoGraph, which would take seconds to rewrite them.
    """
    return tf.autograph.experimental.do_not_convert(function)
