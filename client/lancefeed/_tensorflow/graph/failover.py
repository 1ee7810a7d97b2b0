"""One page from whichever worker answers, with the retries in the graph."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from grpc import StatusCode

from lancefeed._tensorflow.graph import rpc_ops as rpc

_FETCH_SECONDS = 10.0  # a slow worker still answers "not yet" within about a second
_PING_SECONDS = 0.5
_PAUSE_SECONDS = 0.2
# A call to a dead worker waits out its deadline. So after a failure a worker is passed over this
# many times, and then has to answer a short ping.
_PASSED_OVER = 500
_BUSY = StatusCode.RESOURCE_EXHAUSTED.value[0]
_DEADLINE = StatusCode.DEADLINE_EXCEEDED.value[0]


class _Try(NamedTuple):
    turn: tf.Tensor  # how many workers have been tried or passed over
    failing_seconds: tf.Tensor
    message: tf.Tensor
    header: tf.Tensor  # empty until a page has come
    page: tf.Tensor


def fetch_page(
    addresses: Sequence[str], timeout: float, route: tf.Tensor, arguments: list[tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """The header and the page. `route` picks the worker to ask first."""
    count = len(addresses)
    clients = rpc.clients(addresses)
    doubts = rpc.shared_variable("doubts", addresses, tf.int64, [count])

    def attempt(last: _Try) -> list[_Try]:
        worker = (route + last.turn) % count
        known = tf.cond(
            rpc.is_set(doubts),
            lambda: rpc.read(doubts, tf.int64),
            lambda: tf.zeros(count, tf.int64),
        )
        doubt = known[worker]

        def note(value: tf.Tensor) -> tf.Operation:
            return rpc.assign(doubts, tf.tensor_scatter_nd_update(known, [[worker]], [value]))

        def pass_over() -> _Try:
            with tf.control_dependencies([note(doubt - 1)]):
                return last._replace(turn=last.turn + 1)

        def ask() -> _Try:
            code, seconds, message, header, page = _ask(clients[worker], doubt > 0, arguments)
            failed = (code != 0) & (code != _BUSY)
            noted = note(tf.cast(failed, tf.int64) * _PASSED_OVER)
            # The clock op is refused under op determinism, so time is added up from the waits.
            waited = tf.cond(
                (code == 0) | (code == _DEADLINE),
                lambda: seconds,
                lambda: (
                    tf.cast(rpc.sleep(tf.constant(_PAUSE_SECONDS)), tf.float32) + _PAUSE_SECONDS
                ),
            )
            with tf.control_dependencies([noted, waited]):
                return _Try(
                    last.turn + tf.cast(failed, tf.int64),
                    tf.where(failed, last.failing_seconds + waited, 0.0),
                    message,
                    header,
                    page,
                )

        return [tf.cond((doubt > 1) & (last.turn < count), pass_over, ask)]

    def is_unfinished(last: _Try) -> tf.Tensor:
        has_time = (last.failing_seconds <= timeout) | (last.turn < 2 * count)
        return ~_has_page(last.header) & has_time

    nothing = tf.constant(b"")
    start = _Try(tf.constant(0, tf.int64), tf.constant(0.0), nothing, nothing, nothing)
    (end,) = tf.while_loop(is_unfinished, attempt, [start], parallel_iterations=1)
    complaint = f"no answer from {', '.join(addresses)} for {timeout:g} s:"
    with tf.control_dependencies([tf.Assert(_has_page(end.header), [complaint, end.message])]):
        return tf.identity(end.header), tf.identity(end.page)


def _ask(client: tf.Tensor, ping_first: tf.Tensor, arguments: list[tf.Tensor]) -> list[tf.Tensor]:
    """The status code, the deadline of the call that gave it, its message, header and page."""
    nothing = tf.constant(b"")
    ping_code, ping_message = tf.cond(
        ping_first,
        lambda: rpc.call(client, "lancefeed.v1.ping", [], 0, _PING_SECONDS)[:2],
        lambda: (tf.constant(0, tf.int64), nothing),
    )

    def fetch() -> list[tf.Tensor]:
        code, message, values = rpc.call(client, "lancefeed.v1.fetch", arguments, 2, _FETCH_SECONDS)
        return [code, tf.constant(_FETCH_SECONDS), message, *values]

    unanswered = [ping_code, tf.constant(_PING_SECONDS), ping_message, nothing, nothing]
    return tf.cond(ping_code == 0, fetch, lambda: unanswered)


def _has_page(header: tf.Tensor) -> tf.Tensor:
    """A worker that is still reading sends only its page count, of zero."""
    return tf.strings.length(header) > 8
