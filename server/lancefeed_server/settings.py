"""What an operator decides. This imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field

DEFAULT_MEMORY_MIB = 2048
DEFAULT_CACHE_MIB = 1024


@dataclass(frozen=True)
class Tls:
    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)
    client_ca: bytes | None = field(repr=False)


@dataclass(frozen=True)
class Settings:
    root: str
    host: str
    port: int
    processes: int
    metrics_port: int | None
    token: str | None = field(repr=False)
    tls: Tls | None
    memory_mib: int
    cache_mib: int
    allow_outside_root: bool

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'grpc+tls' if self.tls else 'grpc'}://{self.address}"
