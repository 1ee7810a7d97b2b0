"""Where a dataset is, and how to reach it."""

import functools
import os
import re
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from multiprocessing.reduction import ForkingPickler
from typing import Any

from lancefeed._arguments import unwrapped
from lancefeed._reader.credentials import Credentials
from lancefeed._reader.progress import plan_with_progress
from lancefeed._reader.routes import Workers, workers_at
from lancefeed._reader.tries import Tries
from lancefeed._reader.uri import Uri, parse
from lancefeed_wire.frames import CODECS
from lancefeed_wire.tokens import MAX_JOB_CHARACTERS
from lancefeed_wire.v1 import lancefeed_pb2 as pb

DEFAULT_TIMEOUT_SECONDS = 60.0

FilePath = str | os.PathLike[str]
_host_name = functools.cache(socket.gethostname)
_HARMLESS = re.compile("endpoint|region|allow_http|timeout|retr|account_name|skip_sig|style", re.I)


@dataclass(frozen=True, eq=False)
class Connection:
    """A value: the sockets belong to the process, so this can be pickled."""

    uri: Uri
    timeout: float
    compression: "pb.Compression"
    given_token: str | None = field(repr=False)
    tls_files: tuple[str | None, ...] = ()  # authorities, key, certificate
    storage_options: frozenset[tuple[str, str]] = field(default=frozenset(), repr=False)
    job: str = ""  # as the user has named it
    credentials: Credentials = field(init=False)

    def __post_init__(self) -> None:
        token = self.given_token if self.uri.workers else ""
        object.__setattr__(self, "credentials", Credentials.of(token, self.tls_files))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it without its secrets.

        A pickle may end up in a checkpoint or a log, so it has no token and no storage keys. The
        environment's token and the TLS files are read where it is loaded.
        """
        options = frozenset(each for each in self.storage_options if _HARMLESS.search(each[0]))
        return _remade(self, None, options)

    def __deepcopy__(self, memo: dict) -> "Connection":
        return self

    @property
    def workers(self) -> Workers:
        return workers_at(self.uri.workers, self.credentials, self.storage_options)

    @property
    def job_name(self) -> str:
        return self.job or f"{_host_name()}:{os.getpid()}"

    def plan(self, query: pb.Query, is_slow: bool = False, **wanted: Any) -> pb.PlanResponse:
        """Asks a worker to plan the query.

        `wanted` are fields of the request. One that may be slow shows its progress.
        """
        request = pb.PlanRequest(query=query, **wanted)
        request.query.job = self.job_name
        if is_slow:
            return self.tries().run(lambda endpoint: plan_with_progress(endpoint, request))
        return self.tries().run(lambda endpoint: endpoint.plan(request))

    def list(self) -> pb.ListResponse:
        request = pb.ListRequest(folder=self.uri.name)
        return self.tries().run(lambda endpoint: endpoint.list(request))

    def tries(self, cancelled: threading.Event | None = None) -> Tries:
        uri = self.uri
        label = f"the workers in {uri.folder}" if uri.folder else ", ".join(map(str, uri.addresses))
        label = label or uri.name
        return Tries(self.workers, self.credentials, label, self.timeout, cancelled)


def _remade(own: Connection, token: str | None, options: frozenset) -> tuple[Any, ...]:
    settings = token, own.tls_files, options, own.job
    return Connection, (own.uri, own.timeout, own.compression, *settings)


# What goes straight to a DataLoader's workers, or any process of `multiprocessing`, keeps them.
ForkingPickler.register(Connection, lambda own: _remade(own, own.given_token, own.storage_options))


def connect(
    uri: FilePath,
    token: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    compression: str | None = None,
    tls_ca: FilePath | None = None,
    tls_cert: FilePath | None = None,
    tls_key: FilePath | None = None,
    storage_options: Mapping[str, str] | None = None,
    job: str | None = None,
) -> Connection:
    """Checks the options. Nothing is sent until the first call."""
    parsed = parse(uri)
    timeout = unwrapped(timeout)
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}")
    codecs = {"none": pb.NONE} | {name: codec for codec, name in CODECS.items()}
    if str(compression).lower() not in codecs:
        raise ValueError(f"compression is 'lz4', 'zstd' or None, not {compression!r}")
    codec = codecs[str(compression).lower()]
    files = tuple(os.path.abspath(path) if path else None for path in (tls_ca, tls_key, tls_cert))
    if any(files) and not parsed.tls:
        raise ValueError("TLS files were given, but the URI does not start with grpc+tls://")
    job = os.environ.get("LANCEFEED_JOB", "") if job is None else job
    if not isinstance(job, str) or not job.isprintable() or len(job) > MAX_JOB_CHARACTERS:
        raise ValueError(f"job is one line of up to {MAX_JOB_CHARACTERS} characters, not {job!r}")
    if not parsed.workers:
        from lancefeed_server.storage.root import normal_location

        options = frozenset((key, str(value)) for key, value in (storage_options or {}).items())
        return Connection(Uri(normal_location(parsed.name)), timeout, codec, None, (), options)
    if storage_options:
        raise ValueError("a worker has its own storage settings: leave storage_options out")
    if bool(tls_cert) != bool(tls_key):
        raise ValueError("a client certificate needs both tls_cert and tls_key")
    return Connection(parsed, timeout, codec, token, files if parsed.tls else (), job=job.strip())
