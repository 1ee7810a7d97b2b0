"""How far a long plan has come, for the client that waits for it."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cachetools import LRUCache

_shares: LRUCache[bytes, float] = LRUCache(256)  # a plan may go on after its call has ended
_lock = threading.Lock()
_query: ContextVar[bytes | None] = ContextVar("query", default=None)


@contextmanager
def tracking(query: bytes) -> Iterator[None]:
    query = hashlib.blake2b(query).digest()
    before = _query.set(query)
    try:
        yield
    finally:
        _query.reset(before)


def report(share: float) -> None:
    if (query := _query.get()) is not None:
        with _lock:
            _shares[query] = share


def share_of(query: bytes) -> float:
    with _lock:
        return _shares.get(hashlib.blake2b(query).digest(), 0)
