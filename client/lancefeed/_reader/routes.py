"""The way from this process to a URI's workers.

Chains hold no connection, and TensorFlow never frees a dataset's callbacks, so routes are shared.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

from cachetools import LRUCache

from lancefeed._reader.credentials import Credentials
from lancefeed._reader.endpoints import Endpoint, Result, Routing
from lancefeed._reader.fleet import Fleet
from lancefeed._reader.relay import Helper, RelayedEndpoint
from lancefeed._reader.uri import Place

_MAX_ROUTES = 256


class Workers(Protocol):
    @property
    def healthy(self) -> int:
        """Returns how many workers are worth trying at once."""

    @property
    def processes(self) -> int:
        """Counts the serving processes of the healthy workers."""

    @property
    def size(self) -> int:
        """Counts the workers that a key chooses among."""

    def call(
        self,
        attempt: Callable[[Endpoint], Result],
        routing: Routing | None = None,
        declined: int = 0,
    ) -> Result:
        """Makes one try. That many workers have just said that they are busy."""


class _Routes:
    def __init__(self, helper: Helper | None = None, inherited: Any = None) -> None:
        self.helper = helper
        self.known: LRUCache[tuple, Workers] = LRUCache(_MAX_ROUTES)
        self.lock = threading.Lock()
        self._inherited = inherited  # freeing the parent's channels would call into gRPC


_routes = _Routes()


def workers_at(
    place: Place,
    credentials: Credentials,
    storage_options: frozenset[tuple[str, str]],
) -> Workers:
    key = place, credentials, storage_options
    with _routes.lock:
        if key not in _routes.known:
            if _routes.helper:
                _routes.known[key] = RelayedEndpoint(_routes.helper, key)
            elif place:
                _routes.known[key] = Fleet(place, credentials)
            else:
                from lancefeed._reader.embedded import EmbeddedEndpoint  # here: it loads Lance

                _routes.known[key] = EmbeddedEndpoint(dict(storage_options))
        return _routes.known[key]


def _after_fork() -> None:
    """Routes a forked child's reads through a helper process.

    Neither gRPC nor Lance works in the child of a process that has used it.
    """
    global _routes
    is_spoilt = bool(_routes.known or _routes.helper) or "lance" in sys.modules
    _routes = _Routes(Helper() if is_spoilt else None, _routes)


def _unlock_cached_properties() -> None:
    """Gives each cached property a new lock.

    Before Python 3.12 each has one lock for all instances, which a lost thread may hold.
    """
    modules = [module for name, module in sys.modules.items() if name.startswith("lancefeed")]
    classes = {kind for each in modules for kind in vars(each).values() if isinstance(kind, type)}
    for kind in classes:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_cached_properties)
    os.register_at_fork(after_in_child=_after_fork)
