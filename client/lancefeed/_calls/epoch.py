"""`epoch`."""

from lancefeed._arguments import at_least
from lancefeed._position.chained import Self


def epoch(self: Self, n: int) -> Self:
    """Chooses the epoch, and so the order and the augmentation, that every pass starts with.

    Args:
        n: The epoch, from 0. Under `repeat`, the next one is n + 1.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="id").shuffle(seed=7).batch(6)
        >>> [batch["id"] for batch in feed.epoch(1)]
        [array([0, 2, 4, 3, 5, 1])]
    """
    return self._starting_at(self._run.origin.at_epoch(at_least(0, "the epoch", n)), is_stated=True)
