"""`state` and `resume`."""

from collections.abc import Mapping
from typing import Any

from lancefeed._arguments import flag, integer
from lancefeed._integrations.hosts.versions import at_agreed_versions
from lancefeed._position.chained import Chained, Self
from lancefeed._position.current import current_pass
from lancefeed._position.formats import opened, state_dict
from lancefeed._position.passes import Passes
from lancefeed._position.resume import resumed


def state(self: Chained, step: int) -> dict[str, Any]:
    """Returns the position after some steps, as a dict that can be stored as JSON.

    Where you have an iterator, its own `state()` needs no count. Use this call where Python does
    not take the batches, as inside a `tf.function`.

    Args:
        step: The batches that have been taken in the current pass. On a resumed dataset, count from
            where it resumed.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="id").batch(2)
        >>> list(feed.resume(feed.state(2)))
        [{'id': array([4, 5])}]
    """
    step = integer("step", step)
    return state_dict(current_pass(self._run, step).checked_after(step, "state()"))


def resume(
    self: Self,
    state: Mapping[str, Any] | None,
    *,
    allow_changes: bool = False,
    follow: bool = False,
) -> Self:
    """Returns this dataset from a saved position on, at the saved version and epoch.

    Only the first pass starts midway. Later passes are the next epochs, whole.

    Args:
        state: What `state` gave. With None, it starts at the beginning, so one script serves for
            the first start too.
        allow_changes: Allows another batch size, other arguments to a transform, and other weights,
            schedule and sources in a mix.
        follow: Goes on with the table and the filters as they are now. The rest of the epoch is the
            rows that it has not given yet.

    Example:
        >>> feed = lancefeed.Feed("sample/reviews", columns="id").batch(2)
        >>> batches = iter(feed)
        >>> next(batches)
        {'id': array([0, 1])}
        >>> list(feed.resume(batches.state()))
        [{'id': array([2, 3])}, {'id': array([4, 5])}]
    """
    start, passes = self._run.origin, Passes(resumed_from=self._run.passes)
    if state is None:
        return self._starting_at(start, passes=passes)
    if follow := flag("follow", follow):  # The state does not say which version the hosts read.
        start = at_agreed_versions(start)
    start = resumed(start, opened(state), flag("allow_changes", allow_changes), follow)
    return self._starting_at(start, passes=passes, is_stated=False, is_resumed=True)
