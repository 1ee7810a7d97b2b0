"""One page from whichever worker answers, with the retries in the graph."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import tensorflow as tf
from grpc import StatusCode

from lancefeed._adapters.tensorflow import rpc_ops as rpc
from lancefeed._adapters.tensorflow.private import traced_once

_FETCH_SECONDS = 10.0  # a slow worker still answers "not yet" within about a second
_PING_SECONDS = 0.5
_PAUSE_SECONDS = 0.2
_DEFER_SECONDS = 1.0
# A call to a dead worker waits out its deadline. So after a failure a worker is passed over this
# many times, and then has to answer a short ping.
_PASSED_OVER = 500
# A channel waits ever longer between tries to connect, up to two minutes. A new one tries at once.
_LAPS_PER_CHANNEL = 8
_REMEMBERED_FLEETS = 64
_BUSY = StatusCode.RESOURCE_EXHAUSTED.value[0]
_DEADLINE = StatusCode.DEADLINE_EXCEEDED.value[0]


class _Try(NamedTuple):
    turn: tf.Tensor  # how many workers have been tried or passed over
    failing_seconds: tf.Tensor
    is_refused: tf.Tensor
    message: tf.Tensor
    header: tf.Tensor  # empty until a page has come
    page: tf.Tensor


@lru_cache(_REMEMBERED_FLEETS)
def page_fetcher(addresses: tuple[str, ...], timeout: float, may_defer: bool) -> Callable:
    """Returns the traced function that fetches a page.

    It takes a second to trace, so all the pipelines that have these workers share it.
    """
    return traced_once(partial(_fetch_page, addresses, timeout, may_defer))


def _fetch_page(
    addresses: tuple[str, ...],
    timeout: float,
    may_defer: bool,
    route: tf.Tensor,
    arguments: list[tf.Tensor],
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the header and the page.

    `route` picks the worker to ask first.

    With `may_defer` it gives up soon, and then gives no page instead of an error.
    """
    count, clients = len(addresses), rpc.Clients(addresses)

    def attempt(last: _Try) -> list[_Try]:
        worker = (route + last.turn) % count
        doubt = clients.doubt(worker)

        def pass_over() -> _Try:
            with tf.control_dependencies([clients.lessen_doubt(worker)]):
                return last._replace(turn=last.turn + 1)

        def ask() -> _Try:
            renewed = []
            if not may_defer:
                is_stale = ((last.turn // count + 1) % _LAPS_PER_CHANNEL == 0) & (doubt > 0)
                renewed = [tf.cond(is_stale, lambda: clients.renew(worker), lambda: True)]
            with tf.control_dependencies(renewed):
                reply, seconds = _ask(clients, tf.identity(worker), doubt > 0, arguments, may_defer)
            failed = (reply.code != 0) & (reply.code != _BUSY) & ~reply.is_final
            noted = clients.set_doubt(worker, tf.cast(failed, tf.int64) * _PASSED_OVER)
            # The clock op is refused under op determinism, so time is added up from the waits.
            waited = tf.cond(
                (reply.code == 0) | (reply.code == _DEADLINE) | reply.is_final,
                lambda: seconds,
                lambda: (
                    tf.cast(rpc.sleep(tf.constant(_PAUSE_SECONDS)), tf.float32) + _PAUSE_SECONDS
                ),
            )
            with tf.control_dependencies([noted, waited]):
                return _Try(
                    last.turn + tf.cast(failed, tf.int64),
                    tf.where(failed, last.failing_seconds + waited, 0.0),
                    reply.is_final,
                    reply.message,
                    *reply.values,
                )

        return [tf.cond((doubt > 1) & (last.turn < count), pass_over, ask)]

    def is_unfinished(last: _Try) -> tf.Tensor:
        patience = min(timeout, _DEFER_SECONDS) if may_defer else timeout
        has_time = (last.failing_seconds <= patience) | (last.turn < 2 * count)
        return ~has_page(last.header) & ~last.is_refused & has_time

    nothing = tf.constant(b"")
    start = _Try(tf.constant(0, tf.int64), tf.constant(0.0), tf.constant(False), *[nothing] * 3)
    (end,) = tf.while_loop(is_unfinished, attempt, [start], parallel_iterations=1)
    if may_defer:
        return end.header, end.page
    complaint = (
        f"no answer from {', '.join(addresses)} for {timeout:g} s. If this host has https_proxy, "
        "http_proxy or grpc_proxy set, add the workers to its no_grpc_proxy. The last failure:"
    )
    with tf.control_dependencies([tf.Assert(has_page(end.header), [complaint, end.message])]):
        return tf.identity(end.header), tf.identity(end.page)


def _ask(
    clients: rpc.Clients,
    worker: tf.Tensor,
    ping_first: tf.Tensor,
    arguments: list[tf.Tensor],
    may_defer: bool,
) -> tuple[rpc.Reply, tf.Tensor]:
    """Returns the reply, and the deadline of the call that gave it."""
    nothing = tf.constant(b"")
    ping = tf.cond(
        ping_first,
        lambda: clients.call(worker, "lancefeed.v1.ping", [], 0, _PING_SECONDS, raises=False),
        lambda: rpc.Reply(tf.constant(0, tf.int64), tf.constant(False), nothing, ()),
    )

    def fetch() -> tuple[rpc.Reply, tf.Tensor]:
        method = "lancefeed.v1.fetch"
        reply = clients.call(worker, method, arguments, 2, _FETCH_SECONDS, raises=not may_defer)
        return reply, tf.constant(_FETCH_SECONDS)

    unanswered = ping._replace(values=(nothing, nothing)), tf.constant(_PING_SECONDS)
    return tf.cond((ping.code == 0) | ping.is_final, fetch, lambda: unanswered)


def has_page(header: tf.Tensor) -> tf.Tensor:
    """Tells whether the reply holds a page.

    A worker that is still reading sends only its page count, of zero.
    """
    return tf.strings.length(header) > 8
