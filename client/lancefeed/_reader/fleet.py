"""The workers behind a URI: who they are now, which of them are well, and whose turn it is."""

import itertools
import logging
import random
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

from lancefeed._reader.channels import Forked
from lancefeed._reader.credentials import Credentials
from lancefeed._reader.data_port import DataPort
from lancefeed._reader.endpoints import (
    Endpoint,
    RemoteEndpoint,
    Result,
    Routing,
    chosen_process,
    has_others,
)
from lancefeed._reader.member import Member
from lancefeed._reader.pace import Pace
from lancefeed._reader.uri import Address, Place, addresses_at
from lancefeed_wire.errors import BusyError

_RESOLVE_SECONDS = 5.0
_PROBE_SECONDS = 1.0
_RECONNECT_SECONDS = 0.1

log = logging.getLogger("lancefeed")


class Fleet:
    def __init__(self, place: Place, credentials: Credentials) -> None:
        self._place = place
        self._credentials = credentials
        self._resolved: dict[Address, list[Address]] = {}
        self._members: dict[Address, Member] = {}
        self._resolved_at = -_RESOLVE_SECONDS
        first = random.SystemRandom().randrange(1 << 16)  # hosts start on different workers
        self._read_turns, self._other_turns = itertools.count(first), itertools.count(first)
        self._lock = threading.Lock()

    @property
    def healthy(self) -> int:
        return sum(not member.is_suspect for member in self._members.values())

    @property
    def processes(self) -> int:
        return sum(each.processes for each in self._members.values() if not each.is_suspect)

    @property
    def size(self) -> int:
        self._refresh()
        return len(self._roster())

    def call(
        self,
        attempt: Callable[[Endpoint], Result],
        routing: Routing | None = None,
        declined: int = 0,
    ) -> Result:
        """Makes one try, on the worker that should be done soonest.

        If a read's attempt gives a true value, it has had all its rows.
        """
        has_others.set(self.healthy - 1 > declined)
        member, process, endpoint = self._choose(routing)
        chosen_process.set(process)
        started = time.monotonic()
        others = [m.pace for m in self._members.values() if m is not member and not m.is_suspect]
        if routing:
            routing.lags = member.pace.watcher(routing, others) if others else None
        try:
            if not self.healthy:  # older grpcio reconnects promptly only while a call waits for it
                endpoint.is_serving(_RECONNECT_SECONDS)
            result = attempt(endpoint)
        except Forked:
            raise
        except BusyError:
            self._answered(endpoint)
            member.pace.pause()
            raise
        except ConnectionError as error:
            self._failed(endpoint, error)
            raise
        finally:
            with self._lock:
                member.calls[process] -= 1
        self._answered(endpoint)
        if routing and result:
            with self._lock:
                member.pace.record(routing, started, others)
        return result

    def _roster(self) -> list[Member]:
        """Lists the workers in an order that all hosts agree on, without addresses on which none
        listens."""
        members = sorted(self._members.items(), key=lambda entry: str(entry[0]))
        return [each for _, each in members if each.has_answered or not each.is_suspect]

    def _choose(self, routing: Routing | None) -> tuple[Member, int, RemoteEndpoint]:
        self._refresh()
        with self._lock:
            members = list(self._members.values())
            if not members:
                is_folder = isinstance(self._place, str)
                raise ConnectionError(
                    "none has announced itself" if is_folder else "the name does not resolve"
                )
            well = [member for member in members if not member.is_suspect]
            for member in members:
                if well and member.is_suspect:
                    self._probe(member)
            fit = [member for member in well if not member.pace.is_ejected] or well or members
            share = None
            if routing and routing.key is not None and well:
                roster = self._roster()
                share, place = divmod(routing.key, len(roster))
                others = [member for member in roster if member in fit] or fit
                chosen = roster[place]
                if chosen.is_suspect or (chosen not in fit and chosen.pace.gives_up_its_turns):
                    chosen = others[(share + routing.turn) % len(others)]
            else:
                first = next(self._read_turns if routing else self._other_turns) % len(fit)
                chosen = min(fit[first:] + fit[:first], key=lambda member: member.load)
            # A stripe has one worker, and its pieces may go to any process there.
            process = chosen.process_for(
                None if routing and routing.is_stripe else share, bool(routing)
            )
            chosen.calls[process] += 1
        return chosen, process, chosen.endpoint_to(process)

    def _answered(self, endpoint: RemoteEndpoint) -> None:
        if member := self._members.get(endpoint.address):
            member.answered(endpoint)

    def _failed(self, endpoint: RemoteEndpoint, error: Exception) -> None:
        member = self._members.get(endpoint.address)
        if member and not member.is_suspect:
            member.is_suspect = True
            # A name often has an address of another family that no worker listens on.
            level = logging.WARNING if member.has_answered else logging.INFO
            log.log(
                level, "worker %s failed, so its reads go elsewhere: %s", endpoint.address, error
            )

    def _probe(self, member: Member) -> None:
        """Checks in the background whether a suspect worker answers.

        A frozen worker would stall a read for seconds, so it returns only once it answers.
        """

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
        found = {name: _resolve(name) for name in addresses_at(self._place)}
        with self._lock:
            # While DNS is down, the addresses that it gave last still work.
            # So do a folder's, while it has no entry at all.
            known = {name: own or self._resolved.get(name, []) for name, own in found.items()}
            self._resolved = known or self._resolved
            self._members = {
                address: self._members.get(address) or self._member(address, name)
                for name, addresses in self._resolved.items()
                for address in addresses
            }

    def _member(self, address: Address, name: Address) -> Member:
        port = DataPort(address.host, name.host, self._credentials)
        connect = partial(RemoteEndpoint, address, name, self._credentials, port)
        return Member(connect, Pace(str(address), self._lock))


def _resolve(name: Address) -> list[Address]:
    try:
        found = socket.getaddrinfo(name.host, name.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [Address(host, name.port) for host in sorted({str(entry[4][0]) for entry in found})]
