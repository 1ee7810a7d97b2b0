"""The functions that this process's operator has installed."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from lancefeed_core.messages import quoted, unknown

_MAX_THREADS = 256
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Registered:
    """Describes one installed function. Its `repr` is a part of cache keys."""

    name: str
    version: str
    function: Callable[..., Any] = field(repr=False)
    inputs: tuple[str, ...] | None = None  # the only columns that it is given; None is all
    cache: bool = False
    threads: int = field(default=1, repr=False)
    masks_errors: bool = False
    source: str = ""  # a digest of the operator's code, so that an edit empties its caches

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name, self.version)

    def check_version(self, version: str) -> None:
        if version not in ("", self.version):
            raise ValueError(
                f"transform {quoted(self.name)} has version {quoted(self.version)} on this "
                f"worker and {quoted(version)} on another: install the same one on all"
            )


_functions: dict[str, Registered] = {}


def transform(
    version: int | str,
    *,
    inputs: Sequence[str] | None = None,
    cache: bool = False,
    threads: int = 1,
    on_error: str = "raise",
) -> Callable[[Function], Function]:
    """Registers a function under its name, so that `Feed.transform` can run it on the workers.

    The function takes a `pyarrow.RecordBatch`, a `uint64` seed for each row and the caller's
    arguments. It returns a dict of arrays or a record batch, with as many rows. Each row's result
    must depend only on that row and its seed.

    Args:
        version: Change it when the results change. Workers and saved states must agree on it.
        inputs: The function gets only these columns, and those that it returns are added to the
            row. Without `inputs`, it gets every selected column and returns the whole row.
        cache: Gives a row the same seed in every epoch, and lets the worker keep the results.
        threads: The calls at once in each process, for a function that mostly waits.
        on_error: With "mask", a row on which it fails gets blank results and a false
            `<function>_valid`. By default it raises.

    Example:
        >>> import pyarrow.compute as pc
        >>> @lancefeed.transform(version=1, inputs=["lang"])
        ... def upper(batch, seeds):
        ...     return {"lang": pc.utf8_upper(batch["lang"])}
        >>> lancefeed.Feed("sample/reviews").transform("upper").head(2)["lang"].to_pylist()
        ['EN', 'DE']
    """
    if callable(version):
        raise TypeError("give the function a version: @lancefeed.transform(version=1)")
    if not isinstance(threads, int) or not 1 <= threads <= _MAX_THREADS:
        raise ValueError(f"threads is a number from 1 to {_MAX_THREADS}, not {threads!r}")
    if on_error not in ("raise", "mask"):
        raise ValueError(f"on_error is 'raise' or 'mask', not {on_error!r}")
    names = [inputs] if isinstance(inputs, str) else list(dict.fromkeys(inputs or ()))

    def register(function: Function) -> Function:
        name, known = function.__name__, _functions.get(function.__name__)
        if known and known.function.__module__ != function.__module__:
            raise ValueError(f"a transform {name!r} is already in {known.function.__module__}")
        declared = None if inputs is None else tuple(names)
        _functions[name] = Registered(
            name, str(version), function, declared, bool(cache), threads, on_error == "mask"
        )
        return function

    return register


def find(name: str, version: str = "") -> Registered:
    if name not in _functions:
        hint = "" if _functions else ": the worker has none. Start it with --transforms MODULE"
        near, known = unknown("transform", name, _functions), ", ".join(sorted(_functions))
        raise ValueError(f"{near} (it has {known})" if near.endswith("?") else near + hint)
    _functions[name].check_version(version)
    return _functions[name]


def note_source(digest: str) -> None:
    """Records the digest of the operator's code for all the functions so far, since each may call
    any of it."""
    _functions.update({name: replace(each, source=digest) for name, each in _functions.items()})


def modules() -> list[str]:
    """Returns what another process must import to have the same functions."""
    return sorted({each.function.__module__ for each in _functions.values()} - {"__main__"})


def load(names: Iterable[str]) -> None:
    for name in names:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        importlib.import_module(name)
