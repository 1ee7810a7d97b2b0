"""How far a long plan has come, for the client that waits for it."""

import hashlib
import threading
from contextlib import AbstractContextManager
from contextvars import ContextVar

from cachetools import LRUCache

from lancefeed_core.contexts import holding

_shares: LRUCache[bytes, float] = LRUCache(256)  # a plan may go on after its call has ended
_lock = threading.Lock()
_query: ContextVar[bytes | None] = ContextVar("query", default=None)


def tracking(query: bytes) -> AbstractContextManager[None]:
    return holding(_query, hashlib.blake2b(query).digest())


def report(share: float) -> None:
    if (query := _query.get()) is not None:
        with _lock:
            _shares[query] = share


def share_of(query: bytes) -> float:
    with _lock:
        return _shares.get(hashlib.blake2b(query).digest(), 0)
