"""A chain as a tf.data graph: step numbers, mapped through a fetch, cut into elements.

Iterator checkpoints record this graph's stages by name, so they must stay as they are. How many
steps a chunk holds may change.
"""

import warnings
from typing import Any, TypeAlias

import tensorflow as tf

from lancefeed._chain import Chain, column_names
from lancefeed._state import fingerprint
from lancefeed._tensorflow.assemble import assemble
from lancefeed._tensorflow.epochs import epoch_of, tickets
from lancefeed._tensorflow.graph.transport import GraphTransport
from lancefeed._tensorflow.present import only_row, present, yielding
from lancefeed._tensorflow.private import map_inline
from lancefeed._tensorflow.stream import StreamTransport
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.columns.form import VALID, is_within
from lancefeed_core.order.order import MAX_POSITION
from lancefeed_core.pieces import Pieces
from lancefeed_wire.v1 import lancefeed_pb2 as pb

Dataset: TypeAlias = tf.data.Dataset
_PREFETCH_CHUNKS = 2
_MAX_PREFETCH_ELEMENTS = 64


def options(chain: Chain) -> tf.data.Options:
    result = tf.data.Options()
    if chain.split:
        result.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if chain.transport == "graph":  # the RPC ops count as state, but hold no position
        result.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    return result


def cardinality(chain: Chain) -> int:
    order = chain.order
    return tf.data.INFINITE_CARDINALITY if order.steps is None else order.steps * order.split.width


def build(chain: Chain) -> Dataset:
    form, order, schema = chain.form, chain.order, chain.storage_schema
    masks = [name for name in form.null_masks if any(is_within(name, c) for c in schema.names)]
    layout = Layout.of(schema, form.fills, masks)
    row_bytes = chain.connection.plan(chain.query, measure=True).row_bytes
    pieces = Pieces(order, row_bytes, len(schema))
    transport = (
        GraphTransport(chain, layout, pieces, masks)
        if chain.transport == "graph"
        else StreamTransport(chain, layout, pieces)
    )
    dataset = _elements(chain, layout, pieces, _chunks(chain, pieces, transport))
    if form.yield_fn:
        dataset = dataset.map(yielding(form))
    dataset = _with_cardinality(dataset, cardinality(chain))
    if order.batch:
        elements = _PREFETCH_CHUNKS * pieces.chunk_steps * order.split.width
        dataset = dataset.prefetch(min(elements, _MAX_PREFETCH_ELEMENTS))
    return dataset.with_options(options(chain))


def _chunks(chain: Chain, pieces: Pieces, transport: GraphTransport | StreamTransport) -> Dataset:
    steps = MAX_POSITION if chain.order.steps is None else chain.order.steps
    split = chain.order.split
    identity = f"{fingerprint(chain)}/{split.index}+{split.width}/{split.count}"

    def open_pass(epoch: tf.Tensor, saved_identity: tf.Tensor) -> Dataset:
        # Restoring a checkpoint runs this again, on the values that were saved.
        message = (
            "the iterator checkpoint is from another version, filter, seed, batch size or split. "
            "Give from_lance the version that was used then, or use state() and resume()"
        )
        with tf.control_dependencies([tf.Assert(saved_identity == identity, [message])]):
            return Dataset.from_tensors(transport.open(tf.identity(epoch))).repeat()

    def fetch(first: tf.Tensor, opened: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(transport.fetch(opened, first, tf.minimum(first + pieces.chunk_steps, steps)))

    passes = tickets().map(_as_written(lambda ticket: (epoch_of(ticket), identity)))
    firsts = Dataset.range(0, steps, pieces.chunk_steps)
    calls = Dataset.zip(firsts, passes.flat_map(_as_written(open_pass)))
    chunks = map_inline(calls, fetch, transport.parallel_calls)
    return chunks.prefetch(_PREFETCH_CHUNKS)


def _elements(chain: Chain, layout: Layout, pieces: Pieces, chunks: Dataset) -> Dataset:
    batch, split = chain.order.batch, chain.order.split
    is_padded = batch is not None and batch.remainder == pb.Batch.PAD
    _check_valid_column(chain, is_padded)
    static_rows = batch.rows // split.count if batch and batch.remainder != pb.Batch.KEEP else None
    if batch:
        is_whole = pieces.chunk_steps * split.width == 1
    else:
        is_whole = not chain.form.depends_on_neighbours(layout.leaves)

    def numbered(*buffers: tf.Tensor) -> Dataset:
        count = 1 if is_whole else tf.size(buffers[0], tf.int64) - 1
        return Dataset.zip(Dataset.range(count), Dataset.from_tensors(buffers).repeat())

    def element(index: tf.Tensor, buffers: tuple[tf.Tensor, ...]) -> Any:
        tensors = assemble(layout, buffers, None if is_whole else index, static_rows, is_padded)
        presented = present(tensors, chain.form)
        return presented if batch or is_whole else tf.nest.map_structure(only_row, presented)

    # A map inside the flat_map would have its function set up again for every chunk.
    elements = map_inline(chunks.flat_map(_as_written(numbered)), element)
    return elements.unbatch() if is_whole and not batch else elements


def _check_valid_column(chain: Chain, is_padded: bool) -> None:
    is_stored = VALID in chain.storage_schema.names
    is_used = any(VALID in column_names(part) for part in chain.form.supervised)
    if is_padded and is_stored:
        raise ValueError(f"pad_remainder adds {VALID!r}: rename that column with select()")
    if is_used and not (is_padded or is_stored):
        raise ValueError(f"there is no column {VALID!r}: batch(..., pad_remainder=True) adds it")
    if is_padded and chain.form.supervised and not is_used:
        warnings.warn(
            f"the model will train on padding rows: pass weights={VALID!r} to as_supervised()",
            stacklevel=2,
        )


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
    """Our functions need no AutoGraph, which would take seconds to rewrite them."""
    return tf.autograph.experimental.do_not_convert(function)
