"""One run of a command at a time on a table. A process that dies does not keep the lock."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import filelock

from lancefeed_core.messages import quoted
from lancefeed_server.storage import files

_BEAT_SECONDS, _DEAD_SECONDS = 3.0, 30.0


@contextmanager
def locked(dest: str, folder: str, command: str) -> Iterator[Callable[[], None]]:
    """Gives a function that raises if the lock has been lost."""
    location = f"{dest}/{folder}/lock"
    busy = RuntimeError(f"another {command} is writing {quoted(dest)}: try again when it is done")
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
            if os.listdir(f"{dest}/{folder}") == ["lock"] and not os.path.exists(f"{dest}/data"):
                is_empty = is_new and os.listdir(dest) == [folder]  # nothing came of it
                files.remove(dest if is_empty else f"{dest}/{folder}", is_folder=True)


def _leased(location: str, busy: Exception) -> Iterator[Callable[[], None]]:
    """Holds a lease on the table.

    A store has no locks. The holder keeps rewriting a file, so one that is still is free.
    """
    token, is_done = os.urandom(8).hex(), threading.Event()

    def own_tag() -> Any:
        if not ((found := files.read_with_tag(location)) and found[0].startswith(token)):
            raise busy
        return found[1]

    def beat() -> None:
        while not is_done.wait(_BEAT_SECONDS):
            with suppress(RuntimeError):
                files.write_over(location, f"{token} {time.time()}", own_tag())

    files.write_over(location, token, _tag_once_free(location, busy))
    own_tag()
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield own_tag
    finally:
        is_done.set()
        thread.join()
        with suppress(RuntimeError):
            own_tag()
            files.remove(location)


def _tag_once_free(location: str, busy: Exception) -> Any:
    seen, deadline = files.read_with_tag(location), time.monotonic() + _DEAD_SECONDS
    while seen and time.monotonic() < deadline:
        time.sleep(_BEAT_SECONDS / 3)
        if (now := files.read_with_tag(location)) not in (seen, None):
            raise busy
        seen = now
    return seen and seen[1]
