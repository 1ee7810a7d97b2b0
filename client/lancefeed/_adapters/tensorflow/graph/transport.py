"""The graph transport: the worker flattens, and TensorFlow's own ops fetch and decode."""

from functools import partial
from typing import NamedTuple

import tensorflow as tf

from lancefeed._adapters.reading import Reading
from lancefeed._adapters.tensorflow.assemble import cut_strings
from lancefeed._adapters.tensorflow.graph.failover import has_page, page_fetcher
from lancefeed._adapters.tensorflow.graph.mixing import interleaved
from lancefeed._chain.chain import Chain
from lancefeed._reader.uri import Uri, addresses_at
from lancefeed_wire.v1 import lancefeed_pb2 as pb

# A host stays with one worker for this many pieces. A piece on the border is read by both.
_PIECES_PER_STAY, _SHARED_PIECES_PER_STAY = 8, 4
_PARALLEL_CALLS, _MAX_CALLS = 4, 16
_SIGNED = {"uint32": "int32", "uint64": "int64"}  # decode_raw lacks these
_BYTE_VALUES = [bytes([value]) for value in range(256)]


class _Workers(NamedTuple):
    addresses: tuple[str, ...]
    timeout: float


def obstacle(chain: Chain) -> str | None:
    """Says why the graph transport cannot carry this chain, if it cannot."""
    if chain.form.output_signature is not None:
        return "this yield_fn runs as Python. Leave output_signature out, so that it is traced"
    if any(table.connection.compression != pb.NONE for table in chain.tables):
        return "it has no compression. Leave compression out"
    reasons = (obstacle_in_uri(table.connection.uri) for table in chain.tables)
    return next(filter(None, reasons), None)


def obstacle_in_uri(uri: Uri) -> str | None:
    if not uri.workers:
        return "the data is read in this process. Run `lancefeed serve` and use its grpc:// URI"
    if uri.tls:
        return (
            "TensorFlow's RPC ops have no TLS. Use grpc:// on a private network, or through a "
            "service mesh or a local proxy that adds TLS"
        )
    return None


class GraphTransport:
    """Fetches steps with TensorFlow's own RPC ops. It has the methods of `StreamTransport`."""

    def __init__(self, reading: Reading, split_index: tf.Tensor | None) -> None:
        chain, layout, order = reading.chain, reading.layout, reading.chain.order
        self._layout = layout
        self._split_index = order.split.index if split_index is None else split_index
        self._width, self._is_mix = order.split.width, bool(chain.mixture)
        self._stay_steps = reading.pieces.usual_steps if order.end else 1
        self._is_shared = reading.pieces.is_shared
        self.parallel_calls = _PARALLEL_CALLS
        if reading.pieces.is_costly:  # every worker should be computing
            workers = max(len(addresses_at(table.connection.uri.workers)) for table in chain.tables)
            self.parallel_calls = max(_PARALLEL_CALLS, min(_MAX_CALLS, 2 * workers))
        else:
            self._stay_steps *= _SHARED_PIECES_PER_STAY if self._is_shared else _PIECES_PER_STAY
        self._requests: dict[_Workers, list[bytes]] = {}
        for source in reading.sources:
            connection = source.connection
            addresses = tuple(map(str, addresses_at(connection.uri.workers)))
            if not addresses:
                raise ConnectionError(f"no worker is announced in {connection.uri.folder}")
            request = pb.FetchRequest(
                query=source.query,
                order=source.pieces.order.to_proto(),
                fills=[
                    {"name": leaf.name, "value": leaf.fill} for leaf in layout.leaves if leaf.fill
                ],
                masks=reading.masks,
                token=connection.credentials.token,
                run_steps=self._stay_steps if len(addresses) > 1 else 0,
            )
            requests = self._requests.setdefault(_Workers(addresses, connection.timeout), [])
            requests.append(request.SerializeToString())

    def open(self, pass_number: tf.Tensor, end: tf.Tensor | int) -> tf.Tensor:
        return tf.stack([pass_number, tf.cast(self._split_index, tf.int64)])

    def fetch(
        self, opened: tf.Tensor, first: tf.Tensor, stop: tf.Tensor, may_defer: bool
    ) -> list[tf.Tensor]:
        groups = [
            (partial(self._fetch, opened, first, stop, may_defer, workers), requests)
            for workers, requests in self._requests.items()
        ]
        if self._is_mix:
            return interleaved(self._layout, (stop - first) * self._width, groups)
        ((fetch, (request,)),) = groups
        return fetch(tf.constant(request))

    def _fetch(
        self,
        opened: tf.Tensor,
        first: tf.Tensor,
        stop: tf.Tensor,
        may_defer: bool,
        workers: _Workers,
        request: tf.Tensor,
    ) -> list[tf.Tensor]:
        epoch, split_index = tf.unstack(opened, 2)
        route = first // self._stay_steps + epoch
        if not self._is_shared:
            route += split_index // self._width
        count = len(self._layout.dtypes) + self._layout.dtypes.count("string")
        no_header = bytes(8 * (1 + count))

        def next_page(number: tf.Tensor, _: tf.Tensor, pages: tf.TensorArray) -> tuple:
            position = _as_bytes(tf.stack([epoch, first, stop, split_index, number]))
            header, page = page_fetcher(*workers, may_defer)(route, [request, position])
            header = tf.where(has_page(header), header, no_header)
            pages = pages.write(tf.cast(number, tf.int32), page)
            return number + 1, tf.io.decode_raw(header, tf.int64), pages

        empty = tf.TensorArray(tf.string, 0, dynamic_size=True, element_shape=[])
        fetched, header, pages = tf.while_loop(
            lambda number, header, _: number < header[0],
            next_page,
            (
                tf.constant(0, tf.int64),
                tf.pad([tf.minimum(stop - first, 1)], [[0, count]]),
                empty,
            ),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), None),
            parallel_iterations=1,
        )
        joined = tf.cond(
            fetched == 1, lambda: pages.read(0), lambda: tf.strings.reduce_join(pages.stack())
        )
        return self._decode(joined, tf.unstack(header[1:], count))

    def _decode(self, joined: tf.Tensor, sizes: list[tf.Tensor]) -> list[tf.Tensor]:
        spans = zip(tf.unstack(tf.cumsum(sizes, exclusive=True)), sizes, strict=True)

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
