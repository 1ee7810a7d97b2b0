"""Which pass a program means, when it names a step and no epoch."""

from functools import partial
from typing import NamedTuple

from lancefeed._chain.chain import peel
from lancefeed._chain.versions import at_versions_of
from lancefeed._position.cursor import Cursor
from lancefeed._position.passes import Pass
from lancefeed._position.run import Run


class _Candidate(NamedTuple):
    """A pass over the dataset, or over a split, a `take` or other columns of it."""

    seen: Pass
    start: Cursor  # of the dataset itself, in the epoch that the step would be in
    is_whole: bool  # it has the dataset's own take and skip
    ahead: int | None  # how far it has come past the step, if Python has seen that

    @property
    def epoch(self) -> tuple[int, int]:
        return self.start.epoch, self.start.earlier_passes

    @property
    def read_at(self) -> int:
        return self.seen.progress.read_at


def current_pass(run: Run, step: int | None) -> Cursor:
    """Returns the start of the pass in which the program has taken that many steps.

    Without a step, it is the pass that the program is in or has last read.
    """
    if run.is_stated:
        return run.origin
    for count in list(run.passes.counts.values()):
        count.catch_up()
    own, resumed = (_candidates(run, log, step) for log in (run.passes.recent, run.passes.resumed))
    exact = [each for each in resumed if not each.seen.start.change and _stands_at_step(each, [])]
    exact += [each for each in own if _stands_at_step(each, own)]
    if exact:
        return _at_its_versions(max(exact, key=lambda each: (each.is_whole, each.read_at)))
    chosen = _most_recent([each for each in own if (each.ahead or 0) >= 0] or own)
    start = _at_its_versions(chosen) if chosen else run.pass_at(run.upcoming)
    if step == 0 and chosen and not chosen.is_whole and chosen.seen.counted_by:
        # Only a `take` has been read, which may be the program's loop or a preview before it.
        upcoming = run.pass_at(run.upcoming)
        if chosen.epoch != (upcoming.epoch, upcoming.earlier_passes):
            raise _in_two_epochs(upcoming.epoch, start.epoch)
    is_resumed_later = resumed and not (chosen and chosen.read_at > resumed[-1].read_at)
    if is_resumed_later and resumed[-1].seen.start.epoch != start.epoch:
        raise ValueError(
            "the program reads what resume() gave, and that has its own position: call this on "
            "that dataset, or state the epoch with epoch(n)"
        )
    return start


def _candidates(run: Run, log: list[Pass], step: int | None) -> list[_Candidate]:
    """Lists the passes over the same order, with the one that was read last at the end."""
    origin, found = run.origin, []
    span = peel(origin.whole_chain.stages)[1]
    for seen in sorted(log, key=lambda each: each.progress.read_at):
        progress, theirs = seen.progress, seen.start
        is_past_peek = progress.is_peek and not progress.is_open and not (step and progress.given)
        if is_past_peek or theirs.order_name != origin.order_name:
            continue
        start = _in_same_pass(origin, seen, step)
        ahead = None
        if step is not None and progress.given is not None:
            ahead = _first_step(theirs) + progress.given - _first_step(start) - step
        is_whole = peel(theirs.whole_chain.stages)[1] == span
        found.append(_Candidate(seen, start, is_whole, ahead))
    return found


def _in_same_pass(origin: Cursor, seen: Pass, step: int | None) -> Cursor:
    """Returns the start of this dataset in a pass that was seen.

    Once a pass is over, step 0 is the start of the next.
    """
    theirs, progress = seen.start, seen.progress
    start = Cursor(origin.whole_chain, theirs.epoch, earlier_passes=theirs.earlier_passes)
    is_over = progress.given is not None and progress.steps != 0 and not progress.is_going
    if step == 0 and is_over:
        start = start.passes_later(1) if seen.counted_by else start.at_epoch(start.epoch + 1)
    is_first = (start.epoch, start.earlier_passes) == (origin.epoch, origin.earlier_passes)
    return origin if is_first else start


def _first_step(start: Cursor) -> int:
    return peel(start.rest.stages)[1].start


def _stands_at_step(candidate: _Candidate, others: list[_Candidate]) -> bool:
    """Tells whether its iterator is still open, and has given just that many elements."""
    progress = candidate.seen.progress
    is_kept_peek = progress.is_peek and any(
        each.is_whole and each.read_at > candidate.read_at and not each.seen.progress.is_peek
        for each in others
    )
    is_open = progress.is_open and not progress.has_ended
    return is_open and candidate.ahead == 0 and not is_kept_peek


def _most_recent(candidates: list[_Candidate]) -> _Candidate | None:
    """Takes a `take` that lags behind the whole dataset for a preview. Other doubts raise."""
    if not candidates:
        return None
    peers = [each for each in candidates if each.is_whole] or candidates
    chosen, count = peers[-1], peers[-1].seen.counted_by
    rivals = [each for each in peers if not count or each.seen.counted_by is not count]
    for rival in (*rivals, candidates[-1]):
        if rival.epoch > chosen.epoch:
            raise _in_two_epochs(chosen.start.epoch, rival.start.epoch)
    return chosen


def _in_two_epochs(one: int, other: int) -> ValueError:
    return ValueError(
        f"this dataset has been read in epochs {one} and {other}, or is about to be, so the step "
        "could be in either. State the epoch: `ds.epoch(epoch).state(step)`"
    )


def _at_its_versions(candidate: _Candidate) -> Cursor:
    """Returns that cursor at the versions that were read.

    A split reads the versions that the hosts have agreed on.
    """
    return candidate.start.map(partial(at_versions_of, candidate.seen.start.chain))
