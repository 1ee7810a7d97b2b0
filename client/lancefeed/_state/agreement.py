"""Hosts that open a growing table at different moments read the version of the first to ask.

They meet in the key-value store that their framework keeps for the job. Nobody waits there, so a
host may also read alone.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from lancefeed._chain.chain import Chain
from lancefeed._state.compare import Mismatch
from lancefeed._state.formats import opened
from lancefeed._state.position import Position
from lancefeed._state.resume import resumed
from lancefeed._state.sources import at_saved_version
from lancefeed._state.state import State
from lancefeed_core.order.permutation import derive_key

_GET_MILLISECONDS = 60_000
_asked: Counter[str] = Counter()


class Agreement:
    """The hosts' datasets are paired by the line that made them, their tables and their turn."""

    def __init__(self, is_strict: bool = True) -> None:
        """Unless `is_strict`, the hosts may differ in all but their versions."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("lancefeed."):
            frame = frame.f_back
        self._line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        self._is_strict, self._is_reached = is_strict, False

    def on(self, chain: Chain) -> Chain:
        """The same object, if there is nothing to change, or no job of several hosts."""
        if self._is_reached or not (store := _store()):
            return chain
        names = (os.path.basename(table.connection.uri.name) for table in chain.tables)
        place = f"lancefeed/{derive_key(self._line, *names)}"
        _asked[place] += 1
        own = json.dumps(Position(chain.whole).state())
        self._is_reached, first = True, store(f"{place}/{_asked[place]}", own)
        try:
            return chain if first == own else self._following(chain, opened(json.loads(first)))
        except Mismatch as error:
            raise ValueError(
                f"the hosts would repeat and lose rows, since another one has {error.difference}"
            ) from None

    def _following(self, chain: Chain, first: State) -> Chain:
        ours, theirs = [t.plan.version for t in chain.tables], [s.version for s in first.sources]
        if len(ours) == len(theirs) and ours != theirs:
            own = list(map(at_saved_version, chain.source_chains, first.sources))
            chain = chain.with_sources(own)
        if self._is_strict:
            resumed(chain.whole, replace(first, epoch=chain.epoch), allow_changes=False)
        return chain


def _store() -> Callable[[str, str], str] | None:
    """A function that offers a value for a key, and gives the first that any host has offered."""
    if (torch := sys.modules.get("torch.distributed.distributed_c10d")) and torch.is_initialized():
        if torch.get_world_size() == 1 or sys.modules["torch"].utils.data.get_worker_info():
            return None  # a forked worker must not speak on its parent's connection
        return lambda key, value: torch._get_default_store().compare_set(key, "", value).decode()
    if (jax := sys.modules.get("jax._src.distributed")) and (client := jax.global_state.client):
        return partial(_first, client.key_value_set, client.blocking_key_value_get)
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager and (context := eager.context_safe()) and context.coordination_service:
        return partial(_first, context.set_config_key_value, context.get_config_key_value)
    return None


def _first(
    offer: Callable[[str, str], None], get: Callable[[str, int], str], key: str, value: str
) -> str:
    with suppress(Exception):  # that it is there already, for which neither has a type of its own
        offer(key, value)
    return get(key, _GET_MILLISECONDS)
