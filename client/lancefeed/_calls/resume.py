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
    """A JSON-ready dict for the position after `step` elements of this dataset's current pass."""
    step = integer("step", step)
    return state_dict(current_pass(self._run, step).checked_after(step, "state()"))


def resume(
    self: Self,
    state: Mapping[str, Any] | None,
    *,
    allow_changes: bool = False,
    follow: bool = False,
) -> Self:
    """This dataset from that position on, at the state's version and epoch.

    Later passes over it are the next epochs, whole.

    Args:
        state: None, for a job that has saved nothing yet, starts at the beginning.
        allow_changes: The batch size may differ from the state's, and so may a transform's
            arguments and a mix's weights, schedule and sources. Each source goes on from its own
            next row.
        follow: Keeps this dataset's own version and filters. The rest of the epoch is those of its
            rows that the epoch has not yet given.
    """
    start, passes = self._run.origin, Passes(resumed_from=self._run.passes)
    if state is None:
        return self._starting_at(start, passes=passes)
    if follow := flag("follow", follow):  # The state does not say which version the hosts read.
        start = at_agreed_versions(start)
    start = resumed(start, opened(state), flag("allow_changes", allow_changes), follow)
    return self._starting_at(start, passes=passes, is_stated=False, is_resumed=True)
