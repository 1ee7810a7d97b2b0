"""What a URI names: workers and a dataset on them, or a place to read directly."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from lancefeed_core.messages import quoted

DEFAULT_PORT = 7878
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
    name: str  # with no addresses, the whole location
    addresses: tuple[Address, ...] = ()
    tls: bool = False

    def __str__(self) -> str:
        if not self.addresses:
            return self.name
        scheme = "grpc+tls" if self.tls else "grpc"
        return f"{scheme}://{','.join(map(str, self.addresses))}/{self.name}"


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
        addresses = tuple(dict.fromkeys(_address(host.strip()) for host in hosts.split(",")))
        return Uri(unquote(name.strip("/")), addresses, _TLS_BY_SCHEME[scheme])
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
