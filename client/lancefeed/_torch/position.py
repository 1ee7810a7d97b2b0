"""Where a PyTorch dataset's pass starts, and the pass itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lancefeed._feed import Feed
from lancefeed._iterator import FeedIterator


@dataclass(frozen=True)
class Position:
    feed: Feed  # whole, and at its epoch
    step: int = 0

    @classmethod
    def of(cls, feed: Feed) -> "Position":
        """Where it has been resumed, or else at its start."""
        chain, step = feed._chain.unresumed
        return cls(feed._derive(chain.at_epoch(chain.epoch or 0)), step)

    @property
    def epoch(self) -> int:
        return self.feed._chain.epoch or 0

    @property
    def steps(self) -> int | None:
        return self.feed._chain.order.steps

    @property
    def whole(self) -> Feed:
        """As every epoch is that was not begun with another batch size."""
        return (
            self.feed._derive(self.feed._chain.as_written) if self.feed._chain.change else self.feed
        )

    def at_epoch(self, epoch: int) -> "Position":
        """Only its own epoch starts midway."""
        return self if epoch == self.epoch else Position(self.whole.epoch(epoch))

    def after(self, steps: int) -> "Position":
        return Position(self.feed, min(self.step + steps, self.feed._chain.order.end))

    def state(self) -> dict[str, Any]:
        return self.feed.state(self.step)


class Pass(Iterator[Any]):
    """It asks where to start only at its first element, since trainers make an iterator first and
    set the epoch after. It goes on after a step that fails, and after Ctrl-C."""

    def __init__(
        self,
        begin: Callable[[], tuple[Position, Feed]],
        finish: Callable[[Any], Any],
        stride: int = 1,
    ) -> None:
        """`begin` gives the position, and its feed with this process's split."""
        self._begin, self._finish, self._stride = begin, finish, stride
        self._begun: tuple[Position, FeedIterator] | None = None

    @property
    def position(self) -> Position | None:
        return self._begun and self._begun[0].after(self._begun[1].step * self._stride)

    def __next__(self) -> Any:
        if not self._begun:
            start, feed = self._begin()
            self._begun = start, iter(feed.skip(start.step).shard(self._stride, 0))
        arrays = self._begun[1]
        element = self._finish(arrays.peek())
        arrays.step += 1
        return element
