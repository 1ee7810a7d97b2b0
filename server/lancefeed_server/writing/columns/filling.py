"""A run from start to end, whoever works out the values."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from lancefeed_server.storage.snapshot import Snapshot
from lancefeed_server.writing.columns import staging
from lancefeed_server.writing.columns.destination import Destination
from lancefeed_server.writing.columns.merging import Choice, commit_pieces

_MAX_FRUITLESS_PASSES = 5

log = logging.getLogger("lancefeed")


class _Outdated(Exception):
    """The rows that are being read have moved."""


class Pass:
    """One reading of the rows that lacked a value in one version. It commits as it goes."""

    def __init__(self, destination: Destination, is_shared: bool) -> None:
        self.destination, self.snapshot = destination, destination.snapshot
        self.written, self.is_outdated = 0, False
        self._is_shared, self._names = is_shared, destination.names
        self._waiting: Counter[int] = Counter()  # the staged rows of each fragment
        self._recent: set[int] = set()  # the fragments that got some since the last commit
        self._committed_at = time.monotonic()

    def note_staged(self, rows: Counter[int]) -> None:
        """Records a staged piece, and commits the fragments that are complete.

        Each commit writes a fragment's column anew, so it waits until no more is to come.
        """
        self._waiting += rows
        self._recent |= rows.keys()
        if self._waiting and time.monotonic() - self._committed_at > staging.SAVE_SECONDS:
            idle = set() if self._is_shared else self._waiting.keys() - self._recent
            self._commit(lambda fragment, is_whole: is_whole or fragment in idle)
            if self.is_outdated:
                raise _Outdated

    def finish(self, rows: Counter[int] | None = None) -> None:
        self._waiting += rows or Counter()
        if self._waiting:
            self._commit(lambda fragment, _: fragment in self._waiting)
            self.written += self._waiting.total()  # Another host has committed those.
            self._waiting.clear()

    def _commit(self, is_due: Choice) -> None:
        filled, dropped = commit_pieces(self.destination, is_due)
        lost = dropped | self._changed_fragments()  # Another host may have dropped our piece.
        for fragment in self._waiting.keys() & (lost | filled):
            rows = self._waiting.pop(fragment)
            self.written += 0 if fragment in lost else rows
            self.is_outdated |= fragment in lost
        self._recent, self._committed_at = set(), time.monotonic()

    def _changed_fragments(self) -> set[int]:
        def origins(snapshot: Snapshot, names: list[str]) -> dict[int, set[str]]:
            own = (
                (f, at) for at, f in enumerate(snapshot.fragment_ids.tolist()) if f in self._waiting
            )
            return {fragment: staging.origin_of(snapshot, at, names) for fragment, at in own}

        now = origins(self.destination.snapshot, self.destination.names)
        before = origins(self.snapshot, self._names)
        return {each for each, origin in before.items() if not origin <= now.get(each, set())}


def fill(
    destination: Destination,
    compute: Callable[[Pass], None],
    is_shared: bool = False,
    is_filtered: bool = False,
) -> int:
    """Gives the number of rows that it has written.

    Args:
        compute: Stages values for the rows that lack them.
        is_shared: Other hosts fill other rows of the same fragments.
        is_filtered: Some rows are left as they are.
    """
    written, fruitless, left = 0, 0, math.inf
    while fruitless < _MAX_FRUITLESS_PASSES:
        commit_pieces(destination, lambda *_: True)  # what a run that was killed has left
        destination.reopen()
        own = Pass(destination, is_shared)
        try:
            with suppress(_Outdated):
                compute(own)
        finally:
            own.finish()
        written += own.written
        if own.is_outdated:
            fruitless = 0 if own.written else fruitless + 1
            continue
        destination.reopen()
        if not (destination.replaces and destination.definition):
            return written
        before, left = left, destination.rows_to_replace()
        if 0 < left < before and own.written:  # Some may have been updated meanwhile.
            continue
        if not left or not (is_shared or is_filtered):
            destination.put_in_place()
        elif not is_shared:
            log.warning(
                "readers still get the old %s, since the filter leaves out %d rows that have them. "
                "Run it on those too",
                destination.wanted.columns,
                left,
            )
        return written
    raise RuntimeError("the table keeps being compacted or rewritten: run this when that is done")
