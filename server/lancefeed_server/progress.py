"""How far a long plan has come, for the client that waits for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_shares: dict[bytes, float] = {}
_query: ContextVar[bytes | None] = ContextVar("query", default=None)


@contextmanager
def tracking(query: bytes) -> Iterator[None]:
    before = _query.set(query)
    try:
        yield
    finally:
        _query.reset(before)
        _shares.pop(query, None)


def report(share: float) -> None:
    if (query := _query.get()) is not None:
        _shares[query] = share


def share_of(query: bytes) -> float:
    return _shares.get(query, 0)
