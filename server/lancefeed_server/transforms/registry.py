"""The functions that this process's operator has installed."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lancefeed_core.images import DECODE_IMAGE
from lancefeed_core.messages import unknown

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Registered:
    name: str
    function: Callable[..., Any]
    version: str
    reads: tuple[str, ...] = ()


class RowError(ValueError):
    """A fault in one row of the batch."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


_functions: dict[str, Registered] = {}


def transform(*, version: int | str, reads: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Registers a function under its name, for `Feed.transform` to run on workers.

        @lancefeed.transform(version=1)
        def lower(batch, seeds, column="text"):
            return batch.append_column("lower", pc.utf8_lower(batch[column]))

    It takes a `pyarrow.RecordBatch`, a `uint64` seed for each row and the caller's arguments, and
    gives a record batch with as many rows. Each must depend on its own row and seed alone. Several
    threads call it at once.

    Args:
        version: Change it when the results change. Workers and states must agree on it.
        reads: Columns that it uses for only some rows, which a trial could take for unused.
    """

    def register(function: Function) -> Function:
        name, known = function.__name__, _functions.get(function.__name__)
        if known and known.function.__module__ != function.__module__:
            raise ValueError(f"a transform {name!r} is already in {known.function.__module__}")
        kept = (reads,) if isinstance(reads, str) else tuple(reads)
        _functions[name] = Registered(name, function, str(version), kept)
        return function

    return register


def find(name: str) -> Registered:
    if name == DECODE_IMAGE:
        try:
            from lancefeed_server.transforms import images
        except ImportError as error:
            raise ValueError(
                'decode_image() needs `pip install "lancefeed[images]"` on the worker'
            ) from error
        return Registered(name, images.decode_image, images.VERSION)
    if name not in _functions:
        hint = "" if _functions else ": the worker has none. Start it with --transforms MODULE"
        near, known = unknown("transform", name, _functions), ", ".join(sorted(_functions))
        raise ValueError(f"{near} (it has {known})" if near.endswith("?") else near + hint)
    return _functions[name]


def modules() -> list[str]:
    """What another process must import to have the same functions."""
    return sorted({each.function.__module__ for each in _functions.values()} - {"__main__"})


def load(names: Iterable[str]) -> None:
    for name in names:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        importlib.import_module(name)
