"""The one retry loop: for how long a call is tried, and the pauses between its tries."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import tenacity

from lancefeed._reader.channels import Forked
from lancefeed._reader.credentials import Credentials
from lancefeed._reader.endpoints import Endpoint, Result, Routing
from lancefeed._reader.routes import Workers
from lancefeed_wire.errors import BusyError, TokenError

_MIN_PAUSE_SECONDS = 0.05
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.1, min=_MIN_PAUSE_SECONDS, max=2)
_TRIES_PER_TIMEOUT = 20
_WARN_SECONDS = 10.0

log = logging.getLogger("lancefeed")
_warned_at: dict[str, float] = {}  # for each label


@dataclass(frozen=True)
class Outage:
    """Failures in a row, with no progress between them."""

    since: float
    failures: int
    error: BaseException


@dataclass(eq=False)
class Tries:
    workers: Workers
    credentials: Credentials
    label: str
    timeout: float
    cancelled: threading.Event | None  # with one, it is for whoever waits to give up
    outage: Outage | None = None
    _declined: int = 0  # by busy workers, since the last pause

    def run(self, attempt: Callable[[Endpoint], Result], routing: Routing | None = None) -> Result:
        cancelled = self.cancelled or threading.Event()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ConnectionError),
            wait=self._pause_after,
            sleep=tenacity.sleep_using_event(cancelled),
            stop=tenacity.stop_when_event_set(cancelled),
            reraise=True,
        )
        return retrying(self._try, attempt, routing)

    def failure(self, needed_since: float = 0) -> ConnectionError | None:
        """Returns the error to raise, once every worker has had a turn and `timeout` has passed
        while the call was needed."""
        outage = self.outage
        if not outage or outage.failures <= self.workers.healthy:
            return None
        if time.monotonic() - max(needed_since, outage.since) <= self.timeout:
            return None
        return ConnectionError(
            f"no answer from {self.label} for {self.timeout:g} s: {outage.error}"
        )

    def _try(self, attempt: Callable[[Endpoint], Result], routing: Routing | None) -> Result:
        token = self.credentials.token
        try:
            return self.workers.call(attempt, routing, self._declined)
        except TokenError:
            if self.credentials.token == token:
                raise
        return self._try(attempt, routing)  # The token was replaced while the call was on its way.

    def _pause_after(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        if error is None or isinstance(error, Forked):
            return 0
        if isinstance(error, BusyError):  # the worker is alive, so it is waited for
            self.outage, self._declined = None, (self._declined + 1) % max(1, self.workers.healthy)
            has_untried = self._declined > 0
        else:
            last = self.outage or Outage(time.monotonic(), 0, error)
            self.outage = Outage(last.since, last.failures + 1, error)
            has_untried = self.workers.healthy > 0
        if not self.cancelled and (failure := self.failure()):
            raise failure from None
        if has_untried:
            return 0
        self._warn(error)
        # A short timeout must not pass in one pause, with a worker that is back left untried.
        return min(_BACKOFF(state), max(_MIN_PAUSE_SECONDS, self.timeout / _TRIES_PER_TIMEOUT))

    def _warn(self, error: BaseException) -> None:
        now = time.monotonic()
        if now - _warned_at.get(self.label, -_WARN_SECONDS) > _WARN_SECONDS:
            _warned_at[self.label] = now
            limit = "" if isinstance(error, BusyError) else f" for up to {self.timeout:g} s"
            log.warning("retrying %s%s: %s", self.label, limit, error)
