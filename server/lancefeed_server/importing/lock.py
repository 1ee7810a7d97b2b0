"""One import at a time into a table. A process that dies does not keep the lock."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import filelock

from lancefeed_core.messages import quoted
from lancefeed_server.importing import files
from lancefeed_server.importing.ledger import FOLDER

_BEAT_SECONDS, _DEAD_SECONDS, _SETTLE_SECONDS = 3.0, 30.0, 1.0


@contextmanager
def locked(dest: str) -> Iterator[Callable[[], None]]:
    """Gives a function that raises if the lock has been lost."""
    location = f"{dest}/{FOLDER}/lock"
    busy = RuntimeError(f"another import into {quoted(dest)} is running: try again when it is done")
    if "://" in dest:
        yield from _leased(location, busy)
        return
    is_new = not os.path.exists(dest)
    try:
        lock = filelock.FileLock(location).acquire(0)
    except filelock.Timeout:
        raise busy from None
    with lock:
        try:
            yield lambda: None
        finally:
            if os.listdir(f"{dest}/{FOLDER}") == ["lock"] and not os.path.exists(f"{dest}/data"):
                is_empty = is_new and os.listdir(dest) == [FOLDER]  # nothing came of it
                files.remove(dest if is_empty else f"{dest}/{FOLDER}", is_folder=True)


def _leased(location: str, busy: Exception) -> Iterator[Callable[[], None]]:
    """A store has no locks. The holder keeps rewriting a file, so one that is still is free."""
    seen, since = files.read_text(location), time.monotonic()
    while seen is not None and time.monotonic() - since < _DEAD_SECONDS:
        time.sleep(_BEAT_SECONDS / 3)
        if (now := files.read_text(location)) not in (seen, None):
            raise busy
        seen = now
    token, is_done = os.urandom(8).hex(), threading.Event()

    def check() -> None:
        if not (files.read_text(location) or "").startswith(token):
            raise busy

    def beat() -> None:
        while not is_done.wait(_BEAT_SECONDS):
            with suppress(OSError, RuntimeError):
                check()
                files.write_text(location, f"{token} {time.time()}")

    files.write_text(location, token)
    time.sleep(_SETTLE_SECONDS)  # of two that have begun together, the later one's file stays
    check()
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield check
    finally:
        is_done.set()
        thread.join()
        with suppress(OSError, RuntimeError):
            check()
            files.remove(location)
