"""What the other datasets of one `Feed(uri)` keep to, once one of them has resumed.

The held-out part of a `random_split` is never resumed itself, and must not get training rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from lancefeed._chain.chain import Chain
from lancefeed._chain.table import FORMAT, Table
from lancefeed._position import stored
from lancefeed._reader.connection import Connection


class _Pin(NamedTuple):
    meaning: int = FORMAT  # of all the calls
    split_meaning: int = FORMAT  # of those of a part of a `random_split`
    split_at: tuple[int, str] | None = None  # the version and the branch of such a part


_pins: WeakKeyDictionary[Connection, _Pin] = WeakKeyDictionary()
_moved: WeakKeyDictionary[Chain, Chain] = WeakKeyDictionary()  # since moving one asks a worker


def pin_splits(resumed: Chain) -> None:
    for table in (each for each in resumed.tables if each.splits_by_id):
        meaning = min(_pin_of(table).split_meaning, stored.meaning_of_splits(table))
        _change(table, split_meaning=meaning, split_at=(table.plan.version, table.branch))


def pin_meaning(chain: Chain, meaning: int) -> None:
    """Pins an earlier meaning, for a checkpoint that does not say which of those datasets it is
    from."""
    for table in chain.tables:
        _change(table, meaning=min(_pin_of(table).meaning, meaning))


def pinned(chain: Chain) -> Chain:
    if not any(table.connection in _pins for table in chain.tables):
        return chain
    moved = _moved.get(chain) or chain.map_sources(_pinned)
    if moved is not chain:
        _moved[chain] = moved
    return moved


def _pin_of(table: Table) -> _Pin:
    return _pins.get(table.connection, _Pin())


def _change(table: Table, **values: Any) -> None:
    before = _pin_of(table)
    if (after := before._replace(**values)) != before:
        _pins[table.connection] = after
        _moved.clear()


def _pinned(source: Chain) -> Chain:
    (table,), pin = source.tables, _pin_of(source.tables[0])
    is_part = pin.split_at is not None and table.splits_by_id
    moved = stored.with_meaning(source, min(pin.meaning, pin.split_meaning if is_part else FORMAT))
    has_other_sides = stored.meaning_of_splits(moved.tables[0]) != stored.meaning_of_splits(table)
    has_other_sides |= table.plan.has_moved_rows and not table.is_pinned
    if not (pin.split_at and is_part and has_other_sides):
        return moved
    if table.asked_version not in (None, pin.split_at[0]):
        raise ValueError(
            f"another part of this random_split() has resumed at version {pin.split_at[0]}: "
            "open this one at that version too"
        )
    return replace(moved, input=moved.tables[0].at_version(*pin.split_at))
