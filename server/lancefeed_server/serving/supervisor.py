"""Several serving processes behind one port. The kernel deals connections among them."""

import logging
import multiprocessing
import os
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from prometheus_client import multiprocess

from lancefeed_server.functions.modules import Modules
from lancefeed_server.serving import process
from lancefeed_server.serving.data_port import first_free
from lancefeed_server.settings import Settings

_CHECK_SECONDS = 0.5
_SPAWN = multiprocessing.get_context("spawn")  # Lance and gRPC do not survive a fork

log = logging.getLogger("lancefeed.worker")


def run(
    settings: Settings,
    modules: Modules,
    stop: threading.Event,
    on_ready: Callable[[int], None],
    folder: str,
) -> None:
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # read by each child as it starts
    with ExitStack() as reservations:

        def reserved(port: int) -> int:
            return reservations.enter_context(
                _reserve_port(replace(settings, port=port))
            ).getsockname()[1]

        port = reserved(settings.port)
        data_port = first_free(settings.data_ports_beside(port), reserved)
        settings = replace(settings, port=port, data_port=data_port)
        started = [_start(settings, modules, at, folder) for at in range(settings.processes)]
        children = [child for child, _ in started]
        try:
            for _, ready in started:
                ready.recv()
            on_ready(settings.port)
            while not stop.wait(_CHECK_SECONDS):
                for index, child in enumerate(children):
                    if not child.is_alive():
                        log.warning("replacing process %s, exit code %s", child.pid, child.exitcode)
                        multiprocess.mark_process_dead(child.pid, folder)
                        started[index] = _start(settings, modules, index, folder)
                        children[index] = started[index][0]
        except EOFError:
            raise OSError("a serving process could not start") from None
        finally:
            for child in children:
                child.terminate()
            for child in children:
                child.join(process.DRAIN_SECONDS + 5)
                child.kill()


def _reserve_port(settings: Settings) -> socket.socket:
    """Holds the port without listening. Binding first fails if another worker already has it."""
    family, _, _, _, address = socket.getaddrinfo(settings.host, settings.port)[0]
    reservation = socket.socket(family)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        reservation.bind(address)
    except OSError as error:
        raise OSError(f"cannot listen on {settings.address}: {error.strerror}") from None
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return reservation


def _start(
    settings: Settings, modules: Modules, index: int, folder: str
) -> tuple[BaseProcess, Connection]:
    ready, signal_ready = _SPAWN.Pipe(duplex=False)
    child = _SPAWN.Process(target=_child, args=(settings, modules, signal_ready, index, folder))
    child.start()
    signal_ready.close()
    return child, ready


def _child(
    settings: Settings, modules: Modules, ready: Connection, index: int, folder: str
) -> None:
    process.configure_logging()
    stop = process.stop_signal()
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:
        parent.join()
        stop.set()

    threading.Thread(target=follow_parent, daemon=True).start()
    process.run(settings, modules, stop, ready.send, index, Path(folder))
