"""Hosts that open a growing table at different moments read the version of the first to ask.

Nobody waits, so a host may also read alone.
"""

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from lancefeed._chain.chain import Chain
from lancefeed._chain.identity import files_id, recipe
from lancefeed._chain.versions import at_versions_of, over
from lancefeed._integrations.hosts.store import job_store
from lancefeed._position.cursor import Cursor
from lancefeed._reader.connection import Connection
from lancefeed_core.order.slice import Slice
from lancefeed_core.query.join import Pin, joins_in

# A program that opens its table again wants the new rows, so each host's n-th opening is paired.
_openings: Counter[str] = Counter()
_turns: WeakKeyDictionary[Connection, dict[str, int]] = WeakKeyDictionary()


def at_agreed_versions(start: Cursor) -> Cursor:
    """Gives the same object if there is nothing to change. A pinned table stays as it is."""
    chain = start.whole_chain
    if all(t.is_pinned and not t.pins for t in chain.tables) or not (store := job_store()):
        return start
    own = json.dumps([[t.plan.version, t.plan.snapshot, t.pins] for t in chain.tables])
    if (first := store.offer(_key(chain), own)) == own:
        return start
    agreed = chain.with_sources(list(map(_at_version, chain.source_chains, json.loads(first))))
    return start.map(partial(at_versions_of, agreed))


def _key(chain: Chain) -> str:
    """Returns the key under which hosts agree on a chain's versions.

    Hosts that `shard` or `skip` by their rank still need one version.
    """
    stages = (replace(s, start=0) if isinstance(s, Slice) else s for s in chain.stages)
    name = recipe(replace(chain, stages=tuple(stages)))
    turns = _turns.setdefault(chain.tables[0].connection, {})
    if name not in turns:
        turns[name] = _openings[name] = _openings[name] + 1
    return f"version/{name}/{turns[name]}"


def _at_version(source: Chain, theirs: tuple[int, str, list]) -> Chain:
    """Moves a source to the version that another host has announced.

    Another host's workers may have a different table of the same name, which is left alone.
    """
    (table,), (version, snapshot, joined) = source.tables, theirs
    if table.is_pinned:
        version, snapshot = table.plan.version, table.plan.snapshot
    offered = zip(joins_in(table.clauses), table.pins_among([Pin(*p) for p in joined]), strict=True)
    pins = [join.pin if join.is_version_asked else pin for join, pin in offered]
    if (version, pins) == (table.plan.version, table.pins):
        return source
    try:
        moved = table.at_version(version, table.branch, pins)
    except FileNotFoundError:
        return source
    return over(source, moved) if files_id(moved.plan.snapshot) == files_id(snapshot) else source
