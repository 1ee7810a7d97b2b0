"""`state` and `resume`."""

from collections.abc import Mapping
from typing import Any

from lancefeed._arguments import flag, integer
from lancefeed._calls.chained import Chained, Self
from lancefeed._state.agreement import Agreement
from lancefeed._state.formats import opened
from lancefeed._state.position import Position
from lancefeed._state.resume import resumed


def state(self: Chained, step: int) -> dict[str, Any]:
    """A JSON-ready dict for the position after `step` elements of this dataset's current pass."""
    step = integer("step", step)
    return Position.checked(self._passes.counting_steps(step), step, "state()").state()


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
    if state is None:
        return self._derive(self._chain, is_new_run=True)
    chain, follow = self._chain, flag("follow", follow)
    if follow:  # the state does not say which version the hosts are to read
        chain = Agreement(is_strict=False).on(chain)
    chain = resumed(chain, opened(state), flag("allow_changes", allow_changes), follow)
    return self._derive(chain, is_new_run=True)
