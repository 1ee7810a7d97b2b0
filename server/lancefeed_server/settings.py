"""What an operator decides. This imports nothing heavy, so that `--help` is quick."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

EMBEDDED_MEMORY_MIB, EMBEDDED_CACHE_MIB = 2048, 1024
DEFAULT_CACHE_DIR_GIB = 10.0
DEFAULT_TRANSFORM_SECONDS = 300.0


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path
    client_ca: Path | None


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
    token_file: Path | None = None  # which is read in place of `token`
    no_auth: bool = False
    data_port: int | None = None  # None is the one after `port`, or else any
    no_data_port: bool = False
    transforms: tuple[str, ...] = ()
    cache_dir: Path | None = None
    cache_dir_gib: float = DEFAULT_CACHE_DIR_GIB
    transform_seconds: float = DEFAULT_TRANSFORM_SECONDS
    access_file: Path | None = None
    tables_mib: int = 0
    announce: Path | None = None
    data_secret: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def data_ports_beside(self, port: int) -> list[int]:
        """Lists the data ports to try in turn, once gRPC has got that port."""
        if self.no_data_port:
            return []
        if self.data_port is not None:
            return [self.data_port]
        return [port + 1, 0] if 0 < self.port < 65535 else [0]

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'grpc+tls' if self.tls else 'grpc'}://{self.address}"
