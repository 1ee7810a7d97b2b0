"""gRPC channels that are closed across a fork, and opened again after it.

A child that inherits a channel in use crashes, or reads from its parent's sockets. gRPC's switch
against that would also stop the child from using gRPC for anything of its own.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator

import grpc

from lancefeed_core.contexts import contextmanager

_CALLS_END_SECONDS = 2.0

_changed = threading.Condition()
_open: "weakref.WeakSet[Channel]" = weakref.WeakSet()
_calls = _forks = 0
_anchor: grpc.Channel | None = None


class Forked(ConnectionError):
    """The call was cut short by this process, so it can be made again at once."""


class Channel:
    def __init__(self, connect: Callable[[], grpc.Channel]) -> None:
        self._connect = connect
        self.current: grpc.Channel | None = None

    @contextmanager
    def in_use(self) -> Iterator[grpc.Channel]:
        global _calls
        with _changed:
            _changed.wait_for(lambda: not _forks)
            channel = self.current = self.current or self._connect()
            _open.add(self)
            _calls += 1
        try:
            yield channel
        except Exception:
            if self.current is not channel:
                raise Forked("this process forked") from None
            raise
        finally:
            with _changed:
                _calls -= 1
                _changed.notify_all()


def _before_fork() -> None:
    global _anchor, _forks
    with _changed:
        _forks += 1
        closing = [each.current for each in _open if each.current]
        for each in _open:
            each.current = None
    if closing and not _anchor:
        # After its last channel gRPC shuts down in the background, holding a lock that the child
        # would wait for without end. This one is never called, so it never connects.
        _anchor = grpc.insecure_channel("unix:unused")
    for channel in closing:
        channel.close()
    with _changed:
        _changed.wait_for(lambda: not _calls, _CALLS_END_SECONDS)


def _in_parent() -> None:
    global _forks
    with _changed:
        _forks -= 1
        _changed.notify_all()


def _in_child() -> None:
    global _changed, _calls, _forks
    _changed, _calls, _forks = threading.Condition(), 0, 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
