"""One serving process, from its gRPC server's start to its drain."""

import logging
import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from lancefeed_server import machine
from lancefeed_server.allocator import keep_freed_memory
from lancefeed_server.cache.in_memory import MemoryStore
from lancefeed_server.cache.on_disk import DiskStore
from lancefeed_server.cache.store import Store
from lancefeed_server.decoders import known
from lancefeed_server.delivery.worker import Worker
from lancefeed_server.functions.modules import Modules
from lancefeed_server.functions.processes import Limits, ProcessSlot, preload
from lancefeed_server.serving import metrics
from lancefeed_server.serving.access import Access
from lancefeed_server.serving.data_port import DataPort, first_free
from lancefeed_server.serving.servicer import SERVICE, Servicer
from lancefeed_server.settings import Settings
from lancefeed_server.storage.root import Root, normal_location
from lancefeed_wire import data_port
from lancefeed_wire.frames import MAX_REQUEST_BYTES
from lancefeed_wire.protocol import __version__

DRAIN_SECONDS = 20
_NOTICE_SECONDS = 1.0  # for probes and balancers to see NOT_SERVING before the port closes
_REPORT_SECONDS = 0.25
_MIN_GROWTH_BYTES = 256 << 20  # of a process that runs functions, before it is replaced
_SPARE_THREADS = 32  # for health checks and reflection
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    # Clients ping to tell a frozen worker from a slow one.
    "grpc.http2.min_ping_interval_without_data_ms": 1000,
    "grpc.http2.max_ping_strikes": 0,
    # A client that vanished must not keep its share of the memory budget.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
}


def configure_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    logging.getLogger("lancefeed").setLevel(logging.INFO)


def stop_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # The handler runs on the thread that waits for the event, and may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def run(
    settings: Settings,
    modules: Modules,
    stop: threading.Event,
    on_ready: Callable[[int], None],
    index: int = 0,
    folder: Path | None = None,
) -> None:
    """Serves until `stop` is set, and then ends the process. `on_ready` gets the port. One of
    several processes has its `index` among them, and a `folder` that they share."""
    _allow_many_files()
    keep_freed_memory(256 << 20)
    root = Root(normal_location(settings.root), allow_outside=settings.allow_outside_root)
    modules.load()
    preload(known.MODULES.values())
    cores = max(1, len(range(index, machine.cores(), settings.processes)))
    store = _store(settings, folder)
    memory_bytes = settings.memory_mib << 20
    limits = Limits(settings.transform_seconds, max(_MIN_GROWTH_BYTES, memory_bytes // cores))
    slot = partial(ProcessSlot, modules, limits)
    worker = Worker(root, memory_bytes, settings.cache_mib << 20, cores, store, slot)
    servicer = Servicer(worker, Access(settings), index, settings.processes)
    options = {**_OPTIONS, "grpc.so_reuseport": int(settings.processes > 1)}
    server = grpc.server(
        ThreadPoolExecutor(_SPARE_THREADS), servicer.handlers(), options=list(options.items())
    )
    status = health.HealthServicer()
    status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection(
        [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    port = _listen(server, settings)
    fast = first_free(settings.data_ports_beside(port), partial(DataPort, settings, servicer))
    if fast:
        secret = (data_port.SECRET_KEY, settings.data_secret)
        servicer.advertised += (data_port.PORT_KEY, str(fast.port)), secret
        logging.getLogger("lancefeed.worker").info("data port %d", fast.port)
    metrics.BUILD.labels(__version__).set(1)
    server.start()
    on_ready(port)
    while not stop.wait(_REPORT_SECONDS):
        servicer.tidy()
    status.enter_graceful_shutdown()
    time.sleep(_NOTICE_SECONDS)
    stopped, deadline = server.stop(DRAIN_SECONDS), time.monotonic() + DRAIN_SECONDS
    if fast:
        fast.stop_accepting()
    while not stopped.wait(_REPORT_SECONDS) or (
        fast and fast.reading and time.monotonic() < deadline
    ):
        servicer.tidy()
        time.sleep(_REPORT_SECONDS if stopped.is_set() else 0)
    # Python would wait for call threads, which may be stuck in storage. Nobody wants their work.
    logging.shutdown()
    os._exit(0)


def _store(settings: Settings, folder: Path | None) -> Store | None:
    if settings.cache_dir:
        return DiskStore(settings.cache_dir, int(settings.cache_dir_gib * 2**30))
    return MemoryStore(settings.tables_mib << 20, folder) if settings.tables_mib else None


def _allow_many_files() -> None:
    """Raises the limit on open files.

    Each connection and each kept table takes some, and a shell allows 1,024 by default.
    """
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):  # macOS has a lower limit than it says.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _listen(server: grpc.Server, settings: Settings) -> int:
    tls = settings.tls
    try:
        if tls is None:
            return server.add_insecure_port(settings.address)
        pair = tls.key.read_bytes(), tls.certificate.read_bytes()
        client_ca = tls.client_ca.read_bytes() if tls.client_ca else None
        credentials = grpc.ssl_server_credentials([pair], client_ca, bool(client_ca))
        return server.add_secure_port(settings.address, credentials)
    except RuntimeError:
        causes = "the port is taken" + (", or the key does not fit the certificate" if tls else "")
        raise OSError(f"cannot listen on {settings.address}: {causes}") from None
