"""One pass over a PyTorch dataset or loader."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from lancefeed._adapters.closing import Closable
from lancefeed._position.count import Progress


class Elements(Protocol):
    """The part of a `FeedIterator` that is used here."""

    step: int

    def peek(self) -> Any: ...

    def close(self) -> None: ...


Begun = tuple[Elements, Progress, Callable[[int], None]]  # The last is told the count given.


class TorchIterator(Closable, Iterator[Any]):
    """Gives one pass as tensors.

    It asks where to start only at its first element, since trainers make an iterator first and set
    the epoch after. It goes on after a step that fails, and after Ctrl-C.
    """

    def __init__(self, begin: Callable[[], Begun], finish: Callable[[Any], Any]) -> None:
        self._begin, self._finish = begin, finish
        self._begun: Begun | None = None

    def __next__(self) -> Any:
        self._check_open()
        if not self._begun:
            self._begun = self._begin()
            weakref.finalize(self, self._begun[1].close)
        arrays, progress, on_giving = self._begun
        try:
            element = arrays.peek()
        except StopIteration:
            progress.end()
            on_giving(arrays.step)
            raise
        if arrays.step != progress.given:  # A step has failed, and `finish` may ask where we are.
            on_giving(arrays.step)
        element = self._finish(element)
        on_giving(arrays.step + 1)
        arrays.step += 1  # last, so that Ctrl-C at any earlier line loses nothing
        return element

    def _release(self) -> None:
        if self._begun:
            self._begun[0].close()
            self._begun[1].close()
