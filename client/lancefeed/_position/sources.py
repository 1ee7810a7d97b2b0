"""Finds each source of a chain in a state, and gives it the version and order that it had."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from lancefeed._chain.chain import Chain
from lancefeed._chain.source import Name
from lancefeed._position import stored
from lancefeed._position.compare import (
    Difference,
    Mismatch,
    allowed,
    at_saved_version,
    in_calls,
    in_data,
    in_names,
    in_rows,
    in_value,
)
from lancefeed._position.saved import SavedSource
from lancefeed._position.state import State
from lancefeed_core.order.shuffle import with_window
from lancefeed_core.query.join import joins_in


class Match(NamedTuple):
    chain: Chain  # of the source alone
    place: int | None = (
        None  # among the state's sources and then those that are left out; None if new
    )
    changes: Sequence[Difference] = ()
    followed: SavedSource | None = None  # what it was, if it goes on with other rows


def matched(chain: Chain, saved: State, allow_changes: bool, follow: bool) -> list[Match]:
    if not chain.mixture:
        return [_match(chain, 0, saved.sources[0], 0, allow_changes, follow)]
    names, chains = chain.mixture.names, chain.source_chains
    entries = [*saved.sources, *saved.left_out]

    def match(index: int, place: int) -> Match:
        epoch = chain.sources[index].first_epoch
        try:
            return _match(chains[index], epoch, entries[place], place, allow_changes, follow)
        except Mismatch as error:
            found = error.difference
            raise Mismatch(
                replace(found, what=f"source {names[index]!r}", reason=str(found))
            ) from None

    is_by_place = follow and not isinstance(saved.sources[0].name, str)  # rows no longer tell
    if is_by_place and allow_changes and len(names) != len(saved.sources):
        raise ValueError("to add or drop sources under follow=True, give them in a dict, by name")
    if is_by_place or not allow_changes:
        allowed(in_names([each.name for each in saved.sources], names))
        return [match(index, index) for index in range(len(names))]
    # Sources go by their names, and else by their rows, so that one that has been renamed or has
    # moved in a list is still known.
    named: dict[Name, int] = {e.name: at for at, e in enumerate(entries) if isinstance(e.name, str)}
    found = {index: match(index, named[name]) for index, name in enumerate(names) if name in named}
    free = sorted({*range(len(entries))} - {each.place for each in found.values()})
    unnamed = [] if follow else sorted({*range(len(names))} - found.keys())
    for index in unnamed:
        likeliest = [place for place in free if entries[place].name == names[index]]
        for place in [*likeliest, *free]:
            with suppress(ValueError, FileNotFoundError):
                found[index] = match(index, place)
                free.remove(place)
                break
    new = [index for index in range(len(names)) if index not in found]
    lost = [at for at in free if at < len(saved.sources) and not isinstance(entries[at].name, str)]
    if new and lost:
        try:
            match(new[0], lost[0])
        except Mismatch as error:
            raise ValueError(
                f"{error}. To put another source in its place, first resume with the sources in a "
                "dict, by name"
            ) from None
    return [found.get(index, Match(own)) for index, own in enumerate(chains)]


def _match(
    source: Chain,
    first_epoch: int,
    saved: SavedSource,
    place: int,
    allow_changes: bool,
    follow: bool,
) -> Match:
    source = stored.with_meaning(source, saved.meaning)
    saved, own = stored.completed(saved, source, first_epoch, follow), SavedSource.of(source)
    allowed(in_value("first epoch", saved.epoch, first_epoch))
    is_same = saved.version == own.version and not any((*in_rows(saved, own), *in_data(saved, own)))
    if follow and source.tables[0].pins_among(saved.joined) != own.joined:
        is_same &= not any(join.is_filter for join in joins_in(source.tables[0].clauses))
        saved = replace(saved, joined=own.joined) if is_same else saved
    if is_same or not follow:
        allowed(in_rows(saved, own))
        changes = allowed(in_calls(saved, own), allow_changes)
        return Match(_as_saved(source, saved), place, changes)
    changes = allowed(in_calls(saved, own), allow_changes)
    (table,) = source.tables
    table.check_readable()
    return Match(replace(source, input=replace(table, is_pinned=True)), place, changes, saved)


def _as_saved(source: Chain, saved: SavedSource) -> Chain:
    stages = (
        with_window(own, getattr(theirs, "window_rows", 0))
        for own, theirs in zip(source.stages, saved.stages, strict=True)
    )
    table = at_saved_version(
        source.tables[0], saved.version, saved.snapshot.partition("@")[2], saved.joined
    )
    source = replace(source, input=table, stages=tuple(stages))
    allowed(in_data(saved, SavedSource.of(source)))
    return source
