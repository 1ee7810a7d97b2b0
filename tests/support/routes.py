"""The four ways for rows to a program: into NumPy by "data port" or "grpc", and tf.data's two."""

from support.lazy import tf
from support.processes import wait_until
from support.tiers import TRANSPORTS


def worker_flags(route):
    return ["--no-data-port"] if route == "grpc" else []


def by_route(feed, route):
    return feed.to_tf(route) if route in TRANSPORTS else feed


def error_by_route(error, route):
    """tf.data raises its own type in place of ours."""
    return tf.errors.OpError if route in TRANSPORTS else error


def warmed(feed, *workers):
    """Reads until rows take each worker's port, which is tried in the background."""
    first = feed.take(1)
    for worker in workers:
        wait_until(lambda w=worker: list(first) and w.metric("data_port_bytes_total") > 0)
    return feed
