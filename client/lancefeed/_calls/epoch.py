"""`epoch`."""

from lancefeed._arguments import at_least
from lancefeed._position.chained import Self


def epoch(self: Self, n: int) -> Self:
    """Starts every iterator at epoch `n`, from 0. `repeat` goes on with n + 1.

    for epoch in range(first_epoch, epochs):
        for batch in feed.epoch(epoch): ...
    """
    return self._starting_at(self._run.origin.at_epoch(at_least(0, "the epoch", n)), is_stated=True)
