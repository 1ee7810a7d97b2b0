"""What a URI names: workers and a dataset on them, or a place to read directly."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from lancefeed_core.messages import quoted
from lancefeed_wire import announcements

DEFAULT_PORT = 7878
WORKERS_VARIABLE = "LANCEFEED_WORKERS"
_TLS_BY_SCHEME = {"grpc": False, "grpc+tls": True}
_MISTAKEN_SCHEMES = ("grpc", "http", "tcp", "dns")
_BARE_ADDRESS = re.compile(r"[\w.-]+:\d+([,/].*)?|grpc(\+tls)?:/.*")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Uri:
    name: str  # with no workers, the whole location
    addresses: tuple[Address, ...] = ()
    tls: bool = False
    folder: str = ""  # in which workers announce their addresses
    is_from_environment: bool = False

    @property
    def workers(self) -> "Place":
        """Returns the workers' addresses, or the folder that has them.

        It is empty for a dataset that is read in this process.
        """
        return self.folder or self.addresses

    def __str__(self) -> str:
        if not self.workers:
            return self.name
        hosts = "" if self.is_from_environment else ",".join(map(str, self.addresses))
        return f"{'grpc+tls' if self.tls else 'grpc'}://{hosts}/{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it so that `grpc:///name` is resolved again.

        The process that loads it may belong to a job with other workers.
        """
        return _loaded, (self.name, self.addresses, self.tls, self.folder, self.is_from_environment)


Place = tuple[Address, ...] | str  # some addresses, or a folder


def addresses_at(place: Place) -> tuple[Address, ...]:
    """Reads a folder anew. It passes over an entry that is no address."""
    if not isinstance(place, str):
        return place
    found = []
    for text in announcements.announced(Path(place)):
        with suppress(ValueError):
            found.append(_address(text))
    return tuple(found)


def _loaded(*fields: Any) -> Uri:
    uri = Uri(*fields)
    is_named_here = uri.is_from_environment and os.environ.get(WORKERS_VARIABLE)
    return _from_environment(uri.name, uri.tls) if is_named_here else uri


def _from_environment(name: str, tls: bool) -> Uri:
    if not (text := os.environ.get(WORKERS_VARIABLE, "").strip()):
        raise ValueError(
            f"a URI without a host needs {WORKERS_VARIABLE}: set it to addresses such as "
            "a:7878,b:7878, or to the folder of `lancefeed serve --announce`"
        )
    if "://" not in text and ("/" in text or os.path.isdir(text)):
        return Uri(
            name, (), tls, os.path.abspath(os.path.expanduser(text)), is_from_environment=True
        )
    try:
        return Uri(name, _addresses(text), tls, is_from_environment=True)
    except ValueError as error:
        raise ValueError(f"{WORKERS_VARIABLE}: {error}") from None


def _addresses(hosts: str) -> tuple[Address, ...]:
    return tuple(dict.fromkeys(_address(host.strip()) for host in hosts.split(",")))


def parse(uri: str | os.PathLike[str]) -> Uri:
    if not isinstance(uri, str | os.PathLike):
        raise ValueError(
            f"a URI is one string or path, not a {type(uri).__name__}. Several workers are written "
            "grpc://a:7878,b:7878/name, and several datasets go in lancefeed.mix()"
        )
    text = os.fspath(uri)
    scheme, separator, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if not separator:
        if not text.strip():
            raise ValueError("the URI is empty")
        if _BARE_ADDRESS.fullmatch(text) and not os.path.exists(text):
            raise ValueError(
                f"{quoted(text)} is not a path: write a worker as grpc://host:port/name"
            )
        return Uri(text)
    if scheme in _TLS_BY_SCHEME:
        hosts, _, name = rest.partition("/")
        name, tls = unquote(name.strip("/")), _TLS_BY_SCHEME[scheme]
        return Uri(name, _addresses(hosts), tls) if hosts else _from_environment(name, tls)
    if scheme.startswith(_MISTAKEN_SCHEMES):
        raise ValueError(f"a worker's URI starts with grpc:// or grpc+tls://, not {scheme}://")
    return Uri(f"{scheme}://{rest}")


def _address(text: str) -> Address:
    if "@" in text:
        raise ValueError("a URI cannot hold credentials: pass token=... or set LANCEFEED_TOKEN")
    try:
        parts = urlsplit(f"//{text}")
        if (
            parts.hostname
            and parts.netloc == text.rstrip(":")
            and parts.port != 0
            and " " not in text
        ):
            return Address(parts.hostname, parts.port or DEFAULT_PORT)
    except ValueError:
        pass
    raise ValueError(
        f"{quoted(text)} is not host:port. Several workers are written grpc://a:7878,b:7878/name"
    )
