"""The workers behind a URI: who they are now, which of them are well, and whose turn it is."""

import logging
import random
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from lancefeed._reader.data_port import DataPort
from lancefeed._reader.endpoints import Credentials, Endpoint, RemoteEndpoint, Result
from lancefeed._reader.uri import Address
from lancefeed_wire.errors import BusyError

_RESOLVE_SECONDS = 5.0
_PROBE_SECONDS = 1.0
_RECONNECT_SECONDS = 0.1
# The processes of one worker share a port, and each connection reaches only one of them.
_CONNECTIONS_PER_WORKER = 4

log = logging.getLogger("lancefeed")


@dataclass
class _Member:
    endpoints: list[RemoteEndpoint]
    is_suspect: bool = False
    has_answered: bool = False
    probe: threading.Thread | None = None
    probed_at: float = field(default_factory=time.monotonic)


class Fleet:
    def __init__(self, names: tuple[Address, ...], credentials: Credentials) -> None:
        self._names = names
        self._credentials = credentials
        self._resolved: dict[Address, list[Address]] = {}
        self._members: dict[Address, _Member] = {}
        self._resolved_at = -_RESOLVE_SECONDS
        self._turn = random.SystemRandom().randrange(1 << 16)  # hosts start on different workers
        self._lock = threading.Lock()

    @property
    def healthy(self) -> int:
        return sum(not member.is_suspect for member in self._members.values())

    @property
    def size(self) -> int:
        self._refresh()
        return len(self._roster())

    def call(self, attempt: Callable[[Endpoint], Result], key: int | None = None) -> Result:
        """One try, on the worker whose turn it is, or on the one that all hosts ask for `key`."""
        endpoint = self._next_endpoint(key)
        if not self.healthy:  # older grpcio reconnects promptly only while a call waits for it
            endpoint.is_serving(_RECONNECT_SECONDS)
        try:
            result = attempt(endpoint)
        except BusyError:
            self._answered(endpoint)
            raise
        except ConnectionError as error:
            self._failed(endpoint, error)
            raise
        self._answered(endpoint)
        return result

    def _roster(self) -> list[_Member]:
        """In an order that all hosts agree on, without addresses on which no worker listens."""
        members = sorted(self._members.items(), key=lambda entry: str(entry[0]))
        return [each for _, each in members if each.has_answered or not each.is_suspect]

    def _next_endpoint(self, key: int | None) -> RemoteEndpoint:
        self._refresh()
        with self._lock:
            members = list(self._members.values())
            if not members:
                raise ConnectionError("the name does not resolve")
            well = [member for member in members if not member.is_suspect]
            for member in members:
                if well and member.is_suspect:
                    self._probe(member)
            self._turn += 1
            lap, index = divmod(self._turn, len(well or members))
            if key is not None and well:
                roster = self._roster()
                share, place = divmod(key, len(roster))
                others = [member for member in roster if not member.is_suspect] or well
                chosen = others[share % len(others)] if roster[place].is_suspect else roster[place]
                return chosen.endpoints[self._turn % _CONNECTIONS_PER_WORKER]
            return (well or members)[index].endpoints[lap % _CONNECTIONS_PER_WORKER]

    def _answered(self, endpoint: RemoteEndpoint) -> None:
        if member := self._members.get(endpoint.address):
            member.is_suspect, member.has_answered = False, True

    def _failed(self, endpoint: RemoteEndpoint, error: Exception) -> None:
        member = self._members.get(endpoint.address)
        if member and not member.is_suspect:
            member.is_suspect = True
            # A name often has an address of another family that no worker listens on.
            level = logging.WARNING if member.has_answered else logging.INFO
            log.log(
                level, "worker %s failed, so its reads go elsewhere: %s", endpoint.address, error
            )

    def _probe(self, member: _Member) -> None:
        """A frozen worker would stall a read for seconds, so it returns only once it answers."""

        def check() -> None:
            if member.endpoints[0].is_serving():
                member.is_suspect = False
            member.probed_at = time.monotonic()

        is_idle = member.probe is None or not member.probe.is_alive()
        if is_idle and time.monotonic() - member.probed_at > _PROBE_SECONDS:
            member.probe = threading.Thread(target=check, name="lancefeed-probe", daemon=True)
            member.probe.start()

    def _refresh(self) -> None:
        now = time.monotonic()
        if self.healthy and now - self._resolved_at < _RESOLVE_SECONDS:
            return
        self._resolved_at = now
        found = {name: _resolve(name) for name in self._names}
        with self._lock:
            # While DNS is down, the addresses that it gave last still work.
            self._resolved |= {name: addresses for name, addresses in found.items() if addresses}
            self._members = {
                address: self._members.get(address) or self._member(address, name)
                for name, addresses in self._resolved.items()
                for address in addresses
            }

    def _member(self, address: Address, name: Address) -> _Member:
        credentials, count = self._credentials, _CONNECTIONS_PER_WORKER
        port = DataPort(address.host, name.host, credentials.token, credentials.tls_files)
        return _Member([RemoteEndpoint(address, name, credentials, port) for _ in range(count)])


def _resolve(name: Address) -> list[Address]:
    try:
        found = socket.getaddrinfo(name.host, name.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [Address(host, name.port) for host in sorted({str(entry[4][0]) for entry in found})]
