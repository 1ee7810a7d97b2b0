"""How a chain goes on from a state, with another batch size or mix if that is allowed."""

import logging
from dataclasses import replace
from typing import NamedTuple

from lancefeed._chain.chain import Chain, peel
from lancefeed._chain.mixture import Handover
from lancefeed._position import stored
from lancefeed._position.compare import Difference, Mismatch, allowed, in_blend, in_stages, in_value
from lancefeed._position.cursor import Change, Cursor
from lancefeed._position.follow import BY_POSITION, Leg
from lancefeed._position.pins import pin_splits
from lancefeed._position.saved import SavedSource
from lancefeed._position.sources import Match, matched
from lancefeed._position.state import Since, State
from lancefeed_core.order.batch import Batch
from lancefeed_core.order.classed import Classed
from lancefeed_core.order.cycles import with_repeat
from lancefeed_core.order.order import Order
from lancefeed_core.order.rebatch import Rebatch
from lancefeed_core.order.repeat import Repeat
from lancefeed_core.order.sequel import Sequel
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Stage

log = logging.getLogger("lancefeed")


class _Resumed(NamedTuple):
    written: Chain  # at the state's versions
    going_on: Chain | None = None  # what stands for it, if the run has ever changed
    steps_before: int = 0  # the run's steps before the first of that
    changes: tuple[str, ...] = ()
    left_out: tuple[SavedSource, ...] = ()


def resumed(
    start: Cursor, saved: State, allow_changes: bool = False, follow: bool = False
) -> Cursor:
    """Returns where a dataset that would begin at `start` goes on."""
    if saved.epoch is None:
        saved = replace(saved, epoch=start.epoch, earlier_passes=start.earlier_passes)
    if start.change or not start.later_chain or saved.epoch != start.epoch:
        return _resumed(start.whole_chain, saved, allow_changes, follow)
    # Calls after an earlier `resume` count from where that left this epoch.
    found = _resumed(start.chain, saved, allow_changes, follow)
    return replace(found, later_chain=replace(found.whole_chain, stages=start.later_chain.stages))


def _resumed(chain: Chain, saved: State, allow_changes: bool, follow: bool) -> Cursor:
    kinds = {True: "a mix", False: "one table"}
    allowed(in_value("kind of dataset", kinds[bool(saved.blend)], kinds[bool(chain.mixture)]))
    if not chain.mixture:  # Its meaning decides whether it ends in a take or a skip.
        chain = stored.with_meaning(chain, saved.sources[0].meaning)
    stages, span = peel(chain.stages)
    chain = replace(chain, stages=stages)
    matches = matched(chain, saved, allow_changes, follow)
    is_a_part = span != Slice() and not (chain.repeats or chain.order.varies_by_epoch)
    if is_a_part and matches[0].followed:
        raise ValueError(BY_POSITION)
    found = _mix(chain, saved, matches, allow_changes) if saved.blend else _table(matches[0], saved)
    if changes := [*(str(each) for match in matches for each in match.changes), *found.changes]:
        log.warning("resuming at step %d with changes: %s", saved.step, "; ".join(changes)[:2000])
    _warn_of_newer_versions(chain, found.written)
    pin_splits(found.written)
    return _cursor(found, span, saved)


def _cursor(found: _Resumed, span: Slice, saved: State) -> Cursor:
    whole, last = found.written.then(span), None if span.count is None else span.start + span.count
    cursor = Cursor(whole, saved.epoch or 0, saved.step - span.start, saved.earlier_passes)
    if going_on := found.going_on:
        left = None if last is None else max(0, last - found.steps_before)
        cursor = replace(
            cursor,
            chain=going_on.then(Slice(count=left)),
            step=saved.step - found.steps_before,
            later_chain=whole,
            change=Change(found.steps_before, going_on.stages, found.left_out),
        )
    is_past_take = last is not None and saved.step > last
    if saved.step < span.start or cursor.step > cursor.chain.order.end or is_past_take:
        raise ValueError(f"the state is at step {saved.step}, which take or skip leaves out here")
    return cursor


def _warn_of_newer_versions(opened: Chain, resumed: Chain) -> None:
    pairs = []
    for latest, table in zip(opened.tables, resumed.tables, strict=True):
        pairs.append((str(table.connection.uri), table.plan.version, latest.plan.version))
        joined = zip(table.pins, latest.pins, strict=True)
        pairs += [(own.dataset, own.version, newest.version) for own, newest in joined]
    stale = [
        f"{name} stays at the state's version {own}, and version {newest} is newer"
        for name, own, newest in pairs
        if newest > own
    ]
    if stale:
        log.warning("resuming: %s. follow=True goes on with the newer", "; ".join(stale)[:2000])


def _table(match: Match, saved: State) -> _Resumed:
    written, since, saved_rows = match.chain, saved.since or Since(), saved.batch_rows
    (source,), batch = saved.sources, written.order.batch
    is_changed = bool(batch and batch.rows != saved_rows)
    if match.followed or (is_changed and (source.sequel or isinstance(batch, Classed))):
        return _Resumed(written, _followed(written, saved), saved.step)
    if source.sequel:
        going_on = replace(written, stages=with_repeat(written.stages, source.sequel))
        return _Resumed(written, going_on, since.step)
    old = _with_batch_size(written, saved_rows)
    old = _rebatched(old, since.rows, since.batch) if since.batch else old
    if not is_changed:
        return _Resumed(written, old if saved.since else None, since.step)
    batch, level = old.order.batching
    if level.later[1:] or not all(isinstance(each, Repeat) for each in level.later):
        reason = "that cannot change where shard, take or skip count batches"
        raise Mismatch(Difference("batch size", reason))
    cycles, within = 0, saved.step - since.step
    if level.later and level.length:
        cycles, within = divmod(within, level.length)
    if not batch.measured_column:
        once = Order(old.order.rows, old.order.stages[: len(old.stages) - len(level.later)])
        start = cycles * (level.inner.length or 0) + once.rows_before(within)
        return _Resumed(written, _rebatched(written, start, since.batch or batch.rows), saved.step)
    if within not in (0, level.length):
        reason = (
            "bucket_by sorts each epoch's rows into batches of one size, so that can change "
            f"only at an epoch's end, which is in {(level.length or 0) - within:,} steps"
        )
        raise Mismatch(Difference("batch size", reason))
    epochs, steps = cycles + bool(within), written.order.batching[1].length or 0
    return _Resumed(written, written, saved.step - epochs * steps)


def _followed(written: Chain, saved: State) -> Chain:
    (source,), since, epoch = saved.sources, saved.since or Since(), saved.epoch or 0
    leg = Leg(written, source, *((epoch, saved.earlier_passes) if written.repeats else (0, epoch)))
    stages = with_repeat(source.stages, source.sequel)
    if since.batch:
        stages = _with_rebatch(leg.order(stages), stages, since.rows, since.batch)
    sequel = leg.sequel(stages, saved.step - since.step)
    return replace(written, stages=with_repeat(written.stages, sequel))


def _with_batch_size(chain: Chain, rows: int | None) -> Chain:
    """Returns the chain with that batch size.

    Another size than its own drops the split, which may not divide it.
    """
    if not (rows and chain.order.batch) or chain.order.batch.rows == rows:
        return chain
    stages = (replace(s, rows=rows) if isinstance(s, Batch) else s for s in chain.stages)
    return replace(chain, stages=tuple(stages), split=None)


def _rebatched(chain: Chain, start: int, first_rows: int) -> Chain:
    return replace(chain, stages=_with_rebatch(chain.order, chain.stages, start, first_rows))


def _with_rebatch(
    order: Order, stages: tuple[Stage, ...], start: int, first_rows: int
) -> tuple[Stage, ...]:
    """Returns stages that change the batch size after some rows.

    A repeat of the batches moves before them, so that the first epoch can be a shorter one.
    """
    batch, level = order.batching
    period = (level.inner.length or 0) if level.later else 0
    rebatch = Rebatch(batch.rows, batch.remainder, start, first_rows, period)
    return *stages[: stages.index(batch)], *level.later, rebatch


def _mix(chain: Chain, saved: State, matches: list[Match], allow_changes: bool) -> _Resumed:
    written, later = chain.with_sources([match.chain for match in matches]), chain.stages[1:]
    mixture = written.mixture
    assert mixture and saved.blend
    differences = allowed(in_blend(saved.blend, mixture.blend), allow_changes)
    differences += allowed(in_stages(saved.stages, later), allow_changes)
    changes = *_of_sources(written, saved, matches), *map(str, differences)
    is_changed = bool(changes) or any(match.followed for match in matches)
    if not (is_changed or saved.since):
        return _Resumed(written)
    entries, since = [*saved.sources, *saved.left_out], saved.since or Since()
    if is_changed:
        if not all(isinstance(each, Batch | Repeat) for each in later):
            reason = "it cannot change where shard, take or skip come before batch"
            raise Mismatch(Difference("mix", reason))
        if isinstance(chain.order.batch, Classed):
            more = sum(sum(each.drawn) for each in saved.sources)
            entries[: len(saved.sources)] = map(_after_classes, saved.sources)
        else:
            more = (saved.step - since.step) * (saved.batch_rows or 1)
            for place, count in enumerate(saved.blend.stage(since.rows).counts(more)):
                entries[place] = replace(entries[place], given=entries[place].given + count)
        since = Since(saved.step, since.rows + more)
    for match in matches:
        if match.followed and match.place is not None:
            entries[match.place] = _followed_source(match, entries[match.place], saved)
    places = {m.place: name for name, m in zip(mixture.names, matches, strict=True)}
    given = {name: entries[place].given for place, name in places.items() if place is not None}
    sequels = {n: s for at, n in places.items() if at is not None and (s := entries[at].sequel)}
    left_out = tuple(entry for place, entry in enumerate(entries) if place not in places)
    mixture = replace(mixture, handover=Handover(since.rows, given, sequels))
    going_on = replace(chain, input=mixture, stages=(mixture.stage, *later))
    return _Resumed(written, going_on, since.step, changes, left_out)


def _after_classes(source: SavedSource) -> SavedSource:
    """Moves the start of each of its classes to where the state stands."""
    if not source.drawn:
        raise ValueError(
            "the state is from a release that did not record how far each class of this mix had "
            "come: resume it as it was, and make the change from the next state on"
        )
    sequel = (source.sequel or Sequel()).after_classes(source.drawn)
    return replace(source, given=source.given + sum(source.drawn), drawn=[], sequel=sequel)


def _followed_source(match: Match, entry: SavedSource, saved: State) -> SavedSource:
    assert match.followed
    chain, stages = match.chain, match.followed.stages
    if chain.order.steps is not None:
        chain, stages = chain.then(Repeat()), (*stages, Repeat())
    leg = Leg(
        chain, match.followed, match.followed.epoch + (saved.epoch or 0), saved.earlier_passes
    )
    if entry.sequel and entry.sequel.class_starts:
        return replace(entry, given=0, sequel=leg.sequel_by_class(stages, entry.sequel))
    return replace(
        entry, given=0, sequel=leg.sequel(with_repeat(stages, entry.sequel), entry.given)
    )


def _of_sources(chain: Chain, saved: State, matches: list[Match]) -> list[str]:
    places, active = [match.place for match in matches], range(len(saved.sources))
    pairs = list(zip(chain.sources, places, strict=True))
    kinds = {
        "new": [source.name for source, place in pairs if place is None],
        "back": [source.name for source, place in pairs if (place or 0) not in active],
        "left out": [saved.sources[place].name for place in sorted({*active} - {*places})],
    }
    changes = [f"{kind}: {', '.join(map(repr, names))}" for kind, names in kinds.items() if names]
    return changes or ([] if places == list(active) else ["the order of the sources"])
