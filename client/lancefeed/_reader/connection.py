"""Calls that outlast failures: each goes to the next worker until one answers or time is up."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import tenacity

from lancefeed._reader.endpoints import Credentials, Endpoint, embedded_endpoint
from lancefeed._reader.fleet import Fleet, shared_fleet
from lancefeed._reader.uri import Uri, parse
from lancefeed_wire.errors import BusyError
from lancefeed_wire.frames import CODECS
from lancefeed_wire.tokens import clean_token
from lancefeed_wire.v1 import lancefeed_pb2 as pb

DEFAULT_TIMEOUT_SECONDS = 60.0
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.1, min=0.05, max=2)
_WARN_SECONDS = 10.0

Result = TypeVar("Result")
FilePath = str | os.PathLike[str]
log = logging.getLogger("lancefeed")


@dataclass(eq=False)
class Connection:
    uri: Uri
    workers: Fleet | Endpoint
    timeout: float
    compression: "pb.Compression"
    token: str | None = field(repr=False)
    _warned_at: float = -_WARN_SECONDS

    @property
    def healthy_workers(self) -> int:
        return self.workers.healthy if isinstance(self.workers, Fleet) else 0

    def plan(
        self, query: pb.Query, measure: bool = False, explain: bool = False
    ) -> pb.PlanResponse:
        request = pb.PlanRequest(query=query, measure=measure, explain=explain)
        return self.call(lambda endpoint: endpoint.plan(request))

    def list(self) -> pb.ListResponse:
        return self.call(lambda endpoint: endpoint.list(pb.ListRequest(folder=self.uri.name)))

    def call(
        self,
        attempt: Callable[[Endpoint], Result],
        cancelled: threading.Event | None = None,
        progress: Callable[[], int] = lambda: 0,
    ) -> Result:
        """Retries until every worker has had a turn and `timeout` has passed with no progress.

        A busy worker is alive, so it counts as progress.
        """
        cancelled = cancelled or threading.Event()
        done, stuck_since, failures = -1, 0.0, 0

        def is_over(state: tenacity.RetryCallState) -> bool:
            nonlocal done, stuck_since, failures
            if progress() != done or isinstance(_error(state), BusyError):
                done, stuck_since, failures = progress(), time.monotonic(), 0
            failures += 1
            is_late = time.monotonic() - stuck_since > self.timeout
            return cancelled.is_set() or (is_late and failures > self.healthy_workers)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ConnectionError),
            stop=is_over,
            wait=self._pause,
            sleep=tenacity.sleep_using_event(cancelled),
            before_sleep=self._warn,
        )
        try:
            return retrying(self._attempt, attempt, cancelled)
        except tenacity.RetryError as gave_up:
            raise ConnectionError(
                f"no answer from {self._label} for {self.timeout:g} s: "
                f"{gave_up.last_attempt.exception()}"
            ) from None

    @property
    def _label(self) -> str:
        return ", ".join(map(str, self.uri.addresses)) or self.uri.name

    def _attempt(self, attempt: Callable[[Endpoint], Result], cancelled: threading.Event) -> Result:
        if not isinstance(self.workers, Fleet):
            return attempt(self.workers)
        endpoint = self.workers.next_endpoint()
        try:
            result = attempt(endpoint)
        except ConnectionError as error:
            if isinstance(error, BusyError):
                self.workers.answered(endpoint)
            elif not cancelled.is_set():
                self.workers.failed(endpoint, error)
            raise
        self.workers.answered(endpoint)
        return result

    def _pause(self, state: tenacity.RetryCallState) -> float:
        can_move_on = self.healthy_workers and not isinstance(_error(state), BusyError)
        return 0 if can_move_on else _BACKOFF(state)

    def _warn(self, state: tenacity.RetryCallState) -> None:
        now, error = time.monotonic(), _error(state)
        is_busy = isinstance(error, BusyError)
        if now - self._warned_at > _WARN_SECONDS and (is_busy or not self.healthy_workers):
            self._warned_at = now
            limit = "" if is_busy else f" for up to {self.timeout:g} s"
            log.warning("retrying %s%s: %s", self._label, limit, error)


def _error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def connect(
    uri: FilePath,
    token: str | None,
    timeout: float,
    compression: str | None,
    tls_files: tuple[FilePath | None, FilePath | None, FilePath | None],
    storage_options: Mapping[str, str] | None,
) -> Connection:
    """Checks the options. Nothing is sent until the first call."""
    parsed = parse(uri)
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}")
    codecs = {"none": pb.NONE} | {name: codec for codec, name in CODECS.items()}
    if str(compression).lower() not in codecs:
        raise ValueError(f"compression is 'lz4', 'zstd' or None, not {compression!r}")
    codec = codecs[str(compression).lower()]
    if any(tls_files) and not parsed.tls:
        raise ValueError("TLS files were given, but the URI does not start with grpc+tls://")
    if not parsed.addresses:
        from lancefeed_server.storage.root import normal_location

        options = frozenset((key, str(value)) for key, value in (storage_options or {}).items())
        location = Uri(normal_location(parsed.name))
        return Connection(location, embedded_endpoint(options), timeout, codec, None)
    if storage_options:
        raise ValueError("a worker has its own storage settings: leave storage_options out")
    authorities, certificate, key = (path and Path(path).read_bytes() for path in tls_files)
    if bool(certificate) != bool(key):
        raise ValueError("a client certificate needs both tls_cert and tls_key")
    token = clean_token(os.environ.get("LANCEFEED_TOKEN", "") if token is None else token)
    tls = (authorities or None, key or None, certificate or None) if parsed.tls else None
    fleet = shared_fleet(parsed.addresses, Credentials(token, tls))
    return Connection(parsed, fleet, timeout, codec, token)
