"""`lancefeed serve`: checks the set-up, exports metrics, and runs one process or several."""

import ipaddress
import logging
import os
import socket
import tempfile
from dataclasses import replace

from prometheus_client import CollectorRegistry, multiprocess, start_http_server

from lancefeed_server import machine
from lancefeed_server.functions.modules import Modules
from lancefeed_server.serving import metrics, process, supervisor
from lancefeed_server.serving.access import Access
from lancefeed_server.serving.announcing import keep_announcing
from lancefeed_server.settings import Settings
from lancefeed_server.storage.lance_errors import plain_text
from lancefeed_server.storage.root import Root, normal_location
from lancefeed_wire import protocol

log = logging.getLogger("lancefeed.worker")


def serve(settings: Settings) -> None:
    process.configure_logging()
    log.info("lancefeed %s, protocol %d", protocol.__version__, protocol.NUMBER)
    stop = process.stop_signal()
    Access(settings)  # which refuses a bad file
    if is_open_to_anyone(settings) and not settings.no_auth:
        raise ValueError(
            f"anyone who can reach {settings.address} could read every dataset: set "
            "LANCEFEED_TOKEN, --token-file, --access-file or --tls-client-ca, or pass --no-auth"
        )
    _check_root(settings.root)
    modules = Modules.read(settings.transforms)

    _log_sizes(settings)

    def announce(port: int) -> None:
        if settings.announce:
            keep_announcing(replace(settings, port=port), stop)
        print(f"serving {settings.root} on {replace(settings, port=port).url}", flush=True)

    if settings.processes == 1:
        _export_metrics(settings, metrics.REGISTRY)
        process.run(settings, modules, stop, announce)
        return
    with tempfile.TemporaryDirectory(prefix="lancefeed-") as folder:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry, folder)
        _export_metrics(settings, registry)
        supervisor.run(settings, modules, stop, announce, folder)


def _log_sizes(settings: Settings) -> None:
    memory = machine.Memory.now()
    log.info(
        "%d cores and %d MiB%s: --processes %d --memory-mib %d --cache-mib %d %s",
        machine.cores(),
        memory.limit >> 20,
        "" if memory.is_own else ", which others may share",
        settings.processes,
        settings.memory_mib,
        settings.cache_mib,
        f"--cache-dir-gib {settings.cache_dir_gib:g}"
        if settings.cache_dir
        else f"--tables-mib {settings.tables_mib}",
    )


def _check_root(text: str) -> None:
    root = Root(normal_location(text))
    if root.is_local and not os.path.isdir(root.location):
        raise FileNotFoundError(f"{text} is not a folder")
    try:
        is_dataset = bool(root.names(max_folders=1))
    except OSError as error:
        raise type(error)(f"{error} ({plain_text(str(error.__cause__))})") from None
    if is_dataset:
        raise ValueError(f"{text} is itself a dataset: serve the folder that holds it")


def is_open_to_anyone(settings: Settings) -> bool:
    try:
        found = socket.getaddrinfo(settings.host, settings.port)
    except socket.gaierror:
        raise OSError(f"cannot listen on {settings.address}: the host is unknown") from None
    is_loopback = all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)
    has_tokens = settings.token or settings.token_file or settings.access_file
    return not (is_loopback or has_tokens or (settings.tls and settings.tls.client_ca))


def _export_metrics(settings: Settings, registry: CollectorRegistry) -> None:
    if settings.metrics_port is not None:
        server, _ = start_http_server(settings.metrics_port, settings.host, registry)
        log.info("metrics on http://%s/metrics", replace(settings, port=server.server_port).address)
