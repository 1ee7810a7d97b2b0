"""The key-value store that a job's framework keeps, in which its hosts meet."""

import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from lancefeed._integrations.private import attribute, named

PROCESS = uuid.uuid4().hex
_POLL_SECONDS = 0.05
_ANSWER_SECONDS = 1.0  # for a key that is there already
_OFFERED_SECONDS = 60.0


class Store(Protocol):
    def offer(self, key: str, value: str) -> str:
        """Gives the first value that any host has offered for that key."""

    def get(self, key: str, wait_seconds: float = 0) -> str | None: ...


def job_store() -> Store | None:
    """Returns the job's key-value store, or None if there is none or this process is its only
    host."""
    if (torch := sys.modules.get("torch")) and _has_process_group(torch.distributed):
        is_worker = torch.utils.data.get_worker_info()  # which must not use its parent's socket
        has_store = str(torch.distributed.get_backend()) not in ("mpi", "fake")
        is_host = torch.distributed.get_world_size() > 1 and has_store and not is_worker
        return _TorchStore(torch.distributed) if is_host else None
    if "jax" in sys.modules and (client := named("jax._src.distributed:global_state").client):
        names = "key_value_set", "blocking_key_value_get"
        return _CoordinationStore(*(attribute("jax", client, name) for name in names))
    context = (
        "tensorflow" in sys.modules and named("tensorflow.python.eager.context:context_safe")()
    )
    if context and attribute("tensorflow", context, "coordination_service"):
        names = "set_config_key_value", "get_config_key_value"
        return _CoordinationStore(*(attribute("tensorflow", context, name) for name in names))
    return None


def _has_process_group(distributed: Any) -> bool:
    return distributed.is_available() and distributed.is_initialized()


class _TorchStore:
    """torchrun keeps its store when it restarts the hosts, so each attempt has keys of its own."""

    def __init__(self, distributed: Any) -> None:
        self._store = named("torch.distributed.distributed_c10d:_get_default_store")()
        self._prefix, attempt = f"lancefeed/{distributed.get_world_size()}/", 0
        while self.get(f"attempt/{attempt + 1}"):
            attempt += 1
        while self.offer(f"attempt/{attempt}/{distributed.get_rank()}", PROCESS) != PROCESS:
            attempt += 1  # An earlier process had this rank.
            self.offer(f"attempt/{attempt}", "begun")
        self._prefix += f"{attempt}/"

    def offer(self, key: str, value: str) -> str:
        return self._store.compare_set(self._prefix + key, "", value).decode()

    def get(self, key: str, wait_seconds: float = 0) -> str | None:
        deadline = time.monotonic() + wait_seconds
        while not self._store.check([self._prefix + key]):  # Its own `wait` logs an error.
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)
        return self._store.get(self._prefix + key).decode()


class _CoordinationStore:
    """JAX's or TensorFlow's. Neither has a type for a key that is taken, or that is missing."""

    def __init__(self, put: Callable[[str, str], None], get: Callable[[str, int], str]) -> None:
        self._put, self._get = put, get

    def offer(self, key: str, value: str) -> str:
        with suppress(Exception):
            self._put(f"lancefeed/{key}", value)
        return self._get(f"lancefeed/{key}", int(1000 * _OFFERED_SECONDS))

    def get(self, key: str, wait_seconds: float = 0) -> str | None:
        with suppress(Exception):
            return self._get(f"lancefeed/{key}", int(1000 * max(wait_seconds, _ANSWER_SECONDS)))
        return None
