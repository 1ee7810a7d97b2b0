"""What an operator decides. This imports nothing heavy, so that `--help` is quick."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_MEMORY_MIB = 2048
DEFAULT_CACHE_MIB = 1024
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
    data_port: int | None = None
    transforms: tuple[str, ...] = ()
    cache_dir: Path | None = None
    cache_dir_gib: float = DEFAULT_CACHE_DIR_GIB
    transform_seconds: float = DEFAULT_TRANSFORM_SECONDS
    access_file: Path | None = None
    data_secret: str = field(default_factory=secrets.token_urlsafe, repr=False)

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'grpc+tls' if self.tls else 'grpc'}://{self.address}"
