"""The graph transport: the worker flattens, and TensorFlow's own ops fetch and decode."""

from collections.abc import Sequence
from itertools import islice

import tensorflow as tf

from lancefeed._chain import Chain
from lancefeed._tensorflow.assemble import cut_strings
from lancefeed._tensorflow.graph.failover import fetch_page
from lancefeed_core.columns.flatten import Layout
from lancefeed_core.order.order import MAX_POSITION
from lancefeed_core.pieces import Pieces
from lancefeed_wire.v1 import lancefeed_pb2 as pb

# A host stays with one worker for this many pieces. A piece on the border is read by both.
_PIECES_PER_RUN = 8
_SIGNED = {"uint32": "int32", "uint64": "int64"}  # decode_raw lacks these
_BYTE_VALUES = [bytes([value]) for value in range(256)]


class GraphTransport:
    parallel_calls = 4

    def __init__(self, chain: Chain, layout: Layout, pieces: Pieces, masks: Sequence[str]) -> None:
        self._layout = layout
        self._addresses = list(map(str, chain.connection.uri.addresses))
        self._timeout = chain.connection.timeout
        traced = chain.traced_split_index
        self._split_index = chain.order.split.index if traced is None else traced
        first_two = islice(pieces.covering(0, chain.order.steps or MAX_POSITION), 2)
        longest = max(stop - start for start, stop in first_two) if chain.order.steps != 0 else 1
        self._run_steps = _PIECES_PER_RUN * longest  # skip may have cut the first piece short
        self._width = chain.order.split.width
        self._request = pb.FetchRequest(
            query=chain.query,
            order=chain.order.to_proto(),
            fills=[{"name": leaf.name, "value": leaf.fill} for leaf in layout.leaves if leaf.fill],
            masks=masks,
            token=chain.connection.token,
            run_steps=self._run_steps if len(self._addresses) > 1 else 0,
        ).SerializeToString()

    def open(self, epoch: tf.Tensor) -> tf.Tensor:
        return tf.stack([epoch, tf.cast(self._split_index, tf.int64)])

    def fetch(self, opened: tf.Tensor, first: tf.Tensor, stop: tf.Tensor) -> list[tf.Tensor]:
        epoch, split_index = tf.unstack(opened, 2)
        route = first // self._run_steps + split_index // self._width + epoch

        def next_page(number: tf.Tensor, _: tf.Tensor, pages: tf.TensorArray) -> tuple:
            position = _as_bytes(tf.stack([epoch, first, stop, split_index, number]))
            arguments = [tf.constant(self._request), position]
            header, page = fetch_page(self._addresses, self._timeout, route, arguments)
            pages = pages.write(tf.cast(number, tf.int32), page)
            return number + 1, tf.io.decode_raw(header, tf.int64), pages

        empty = tf.TensorArray(tf.string, 0, dynamic_size=True, element_shape=[])
        count, header, pages = tf.while_loop(
            lambda number, header, _: number < header[0],
            next_page,
            (tf.constant(0, tf.int64), tf.ones(1, tf.int64), empty),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), None),
            parallel_iterations=1,
        )
        joined = tf.cond(
            count == 1, lambda: pages.read(0), lambda: tf.strings.reduce_join(pages.stack())
        )
        return self._decode(joined, header[1:])

    def _decode(self, joined: tf.Tensor, sizes: tf.Tensor) -> list[tf.Tensor]:
        count = len(self._layout.dtypes) + self._layout.dtypes.count("string")
        starts = tf.cumsum(sizes, exclusive=True)
        spans = zip(tf.unstack(starts, count), tf.unstack(sizes, count), strict=True)

        def numbers(dtype: str) -> tf.Tensor:
            raw = tf.strings.substr(joined, *next(spans))
            values = tf.io.decode_raw(raw, _SIGNED.get(dtype, dtype))
            return tf.bitcast(values, dtype) if dtype in _SIGNED else values

        def strings() -> tf.Tensor:
            offsets = numbers("int64")
            return cut_strings(joined, offsets + next(spans)[0])

        return [strings() if dtype == "string" else numbers(dtype) for dtype in self._layout.dtypes]


def _as_bytes(numbers: tf.Tensor) -> tf.Tensor:
    octets = tf.cast(tf.bitcast(numbers, tf.uint8), tf.int32)
    return tf.strings.reduce_join(tf.gather(tf.constant(_BYTE_VALUES), octets))
