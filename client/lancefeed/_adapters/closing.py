"""What all our iterators have in common."""

from typing import TypeVar

Self = TypeVar("Self", bound="Closable")


class Closable:
    _is_closed = False

    def close(self) -> None:
        """Ends the pass and stops reading ahead. `state()` still tells where it ended."""
        if not self._is_closed:
            self._is_closed = True
            self._release()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _release(self) -> None:
        raise NotImplementedError

    def _check_open(self) -> None:
        """Raises if the iterator has been closed.

        A closed iterator that just stopped would look like the end of the epoch.
        """
        if self._is_closed:
            raise ValueError("this iterator has been closed")
