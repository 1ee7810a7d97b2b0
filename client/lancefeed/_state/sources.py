"""Finds each source of a chain in a state, and gives it the version and order that it had."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from lancefeed._chain.chain import Chain
from lancefeed._chain.earlier import as_format_3
from lancefeed._chain.identity import fingerprint
from lancefeed._chain.source import Name, SavedSource
from lancefeed._chain.table import Table
from lancefeed._state.compare import (
    Difference,
    Mismatch,
    allowed,
    in_calls,
    in_data,
    in_names,
    in_rows,
    in_value,
)
from lancefeed._state.state import State, saved_source
from lancefeed_core.order.shuffle import with_window


class Match(NamedTuple):
    chain: Chain  # of the source alone
    place: int | None = None  # among the state's sources and then its resting ones; None if new
    changes: Sequence[Difference] = ()
    followed: SavedSource | None = None  # what it was, if it goes on with other rows


def matched(chain: Chain, saved: State, allow_changes: bool, follow: bool) -> list[Match]:
    if not chain.mixture:
        return [_match(chain, saved.sources[0], 0, allow_changes, follow)]
    names, chains = chain.mixture.names, chain.source_chains
    entries = [*saved.sources, *saved.resting]

    def match(index: int, place: int) -> Match:
        entry, source = entries[place], chains[index]
        try:
            allowed(
                in_value("first epoch", entry.epoch, 0 if entry.format_2 else source.epoch or 0)
            )
            return _match(source, entry, place, allow_changes, follow)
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
    chain: Chain, saved: SavedSource, place: int, allow_changes: bool, follow: bool
) -> Match:
    if saved.means_as_format_3 or saved.format_2:
        chain = as_format_3(chain)
    if saved.format_2:
        opened = (
            replace(chain, input=replace(chain.tables[0], asked_version=None)) if follow else chain
        )
        old = _as_fingerprinted(opened, saved)
        if not follow:
            return Match(old, place)
        saved = saved_source(old)
    own = saved_source(chain)
    is_same = saved.version == own.version and not any((*in_rows(saved, own), *in_data(saved, own)))
    if is_same or not follow:
        allowed(in_rows(saved, own))
        changes = allowed(in_calls(saved, own), allow_changes)
        return Match(_as_saved(chain, saved), place, changes)
    changes = allowed(in_calls(saved, own), allow_changes)
    chain.tables[0].check_sides_last()
    return Match(
        replace(chain, input=replace(chain.tables[0], is_pinned=True)), place, changes, saved
    )


def _as_saved(chain: Chain, saved: SavedSource) -> Chain:
    if saved.details is None and chain.redefines_measured is not None:
        raise ValueError(
            "the state is from a release in which a select() after bucket_by reordered the "
            "batches: to resume it, put that select() before batch()"
        )
    stages = (
        with_window(own, getattr(theirs, "window_rows", 0))
        for own, theirs in zip(chain.stages, saved.stages, strict=True)
    )
    table = _at_version(chain.tables[0], saved.version, saved.snapshot)
    chain = replace(chain, input=table, stages=tuple(stages))
    allowed(in_data(saved, saved_source(chain)))
    return chain


def at_saved_version(chain: Chain, saved: SavedSource) -> Chain:
    """Of one table, with the windows that it has there. One that is pinned stays, or raises."""
    (table,) = chain.tables
    if table.is_pinned or table.plan.version == saved.version:
        allowed(in_value("version", saved.version, table.plan.version))
        return chain
    table = _at_version(table, saved.version, saved.snapshot)
    stages = tuple(with_window(each, table.plan.window_rows) for each in chain.stages)
    return replace(chain, input=table, stages=stages)


def _as_fingerprinted(chain: Chain, saved: SavedSource) -> Chain:
    """It says nothing of its windows, which are nearly always those of its version."""
    (table,), wanted = chain.tables, saved.format_2.partition(":")[2]
    table = _at_version(table, saved.version, table.plan.snapshot)
    rewindowed = tuple(with_window(each, table.plan.window_rows) for each in chain.stages)
    for stages in (chain.stages, rewindowed):
        if fingerprint(found := replace(chain, input=table, stages=stages), 2) == wanted:
            return found
    raise Mismatch(Difference("chain", "its data, filter, packing, transforms or shuffle differ"))


def _at_version(table: Table, version: int, snapshot: str) -> Table:
    if table.asked_version is not None:
        allowed(in_value("version", version, table.asked_version))
    if version == table.plan.version:
        return replace(table, is_pinned=True)
    try:
        return table.at_version(version, snapshot.partition("@")[2])
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"the state's snapshot was cleaned up, or the dataset re-created: {error}"
        ) from None
