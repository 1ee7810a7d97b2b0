"""Catches hosts that read their parts of different chains, and so would repeat and lose rows.

The host with part 0 announces its chain, and the others look for their own. Subgroups may each
have a chain, and any host may read a sample alone. So a host raises only if it finds none, and
a part 0 is left that nobody has joined.
"""

import itertools
import json
import os
import uuid
from dataclasses import replace
from functools import partial

from lancefeed._chain.chain import Chain, peel
from lancefeed._chain.identity import fingerprint
from lancefeed._integrations.hosts.store import PROCESS, Store, job_store
from lancefeed._integrations.hosts.versions import at_agreed_versions
from lancefeed._position.compare import first_difference
from lancefeed._position.cursor import Cursor
from lancefeed._position.formats import opened, state_dict
from lancefeed._position.run import Run
from lancefeed._position.state import State
from lancefeed_core.order.split import Split

_WAIT_SECONDS = 15.0
_read_alone: set[str] = set()  # so that only the first pass waits


def shared_out(run: Run, part: Split) -> Run:
    """Returns the run of a host that reads that part of batches which other hosts read too."""
    if part.count > 1:
        run = replace(run, start=at_agreed_versions(run.origin))
    return checked(run, part)


def checked(run: Run, part: Split) -> Run:
    """Does what `shared_out` does, for a run whose versions are settled."""
    if part.count == 1 or not (store := job_store()):
        return run
    if part.index > 0:
        return replace(run, check_hosts=partial(_check, os.getpid(), part.count))
    _announce(store, part.count, run.start.whole_chain)
    return run


def _key(count: int, chain: Chain) -> str:
    return f"chain/{count}/{fingerprint(replace(chain, stages=peel(chain.stages)[0]))}"


def _announce(store: Store, count: int, chain: Chain) -> None:
    key, nonce = _key(count, chain), uuid.uuid4().hex
    if store.offer(key, nonce) == nonce:
        entry = json.dumps({"key": key, "process": PROCESS, "state": state_dict(Cursor(chain))})
        place = 0
        while store.offer(f"announced/{count}/{place}", entry) != entry:
            place += 1


def _check(process_id: int, count: int, chain: Chain) -> None:
    if process_id != os.getpid() or not (store := job_store()):
        return  # A forked child must not use its parent's socket.
    key = _key(count, chain)
    if store.get(key, 0 if key in _read_alone else _WAIT_SECONDS):
        store.offer(f"{key}/joined", "yes")
    elif theirs := _never_joined(store, count):
        raise ValueError(
            "the hosts would repeat and lose rows, since another one has "
            f"{first_difference(opened(theirs), State.of(Cursor(chain)))}. If each is meant to "
            "read a dataset of its own, whole, give it split(1, 0)"
        )
    else:
        _read_alone.add(key)


def _never_joined(store: Store, count: int) -> dict | None:
    """Gives the state of such a part 0. A host's earlier ones were samples."""
    latest = {}
    for place in itertools.count():
        if (entry := store.get(f"announced/{count}/{place}")) is None:
            break
        announced = json.loads(entry)
        latest[announced["process"]] = announced
    states = (each["state"] for each in latest.values() if not store.get(f"{each['key']}/joined"))
    return next(states, None)
