"""The functions that this process's operator has installed."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lancefeed_core.media import DECODE_AUDIO, DECODE_IMAGE, DECODE_VIDEO, SETTINGS
from lancefeed_core.messages import quoted, unknown
from lancefeed_server.needs import needing

SHRINK_IMAGE, CROP_IMAGE = "lancefeed.shrink_image", "lancefeed.crop_image"  # decode_image's halves
# The module of each, which has its extra's name, and the call that it serves.
_BUILT_IN = dict.fromkeys([DECODE_IMAGE, SHRINK_IMAGE, CROP_IMAGE], ("images", DECODE_IMAGE))
_BUILT_IN |= {DECODE_AUDIO: ("audio", DECODE_AUDIO), DECODE_VIDEO: ("video", DECODE_VIDEO)}
_MAX_THREADS = 256
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Registered:
    name: str
    function: Callable[..., Any]
    version: str
    # From a call's arguments, the only columns that it is given. Without it, it gets them all.
    inputs: Callable[[dict[str, Any]], Sequence[str]] | None = None
    built_in_as: str = ""  # the call, as users write it
    threads: int = 1
    cache: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name, self.version)


_functions: dict[str, Registered] = {}


def transform(
    version: int | str,
    *,
    inputs: Sequence[str] | None = None,
    cache: bool = False,
    threads: int = 1,
    reads: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Registers a function under its name, for `Feed.transform` to run on workers.

        @lancefeed.transform(version=1, inputs=["text"])
        def lower(batch, seeds):
            return pa.record_batch({"lower": pc.utf8_lower(batch["text"])})

    It takes a `pyarrow.RecordBatch`, a `uint64` seed for each row and the caller's arguments, and
    gives a record batch with as many rows. Each must depend on its own row and seed alone. A served
    worker runs it in several processes, and an embedded one on several threads.

    Args:
        version: Change it when the results change. Workers and states must agree on it.
        inputs: It gets only these columns, and those that it returns are added to the row's or
            replace them. Without `inputs` it gets every selected column, and returns the whole row.
        cache: Gives a row the same seed in every epoch, and lets `--cache-dir` keep the results.
        threads: The calls at once in each process, for a function that mostly waits.
        reads: Accepted for older programs. It changes nothing.
    """
    if callable(version):
        raise TypeError("give the function a version: @lancefeed.transform(version=1)")
    if not isinstance(threads, int) or not 1 <= threads <= _MAX_THREADS:
        raise ValueError(f"threads is a number from 1 to {_MAX_THREADS}, not {threads!r}")
    names = [inputs] if isinstance(inputs, str) else list(dict.fromkeys(inputs or ()))

    def register(function: Function) -> Function:
        name, known = function.__name__, _functions.get(function.__name__)
        if known and known.function.__module__ != function.__module__:
            raise ValueError(f"a transform {name!r} is already in {known.function.__module__}")
        declared = None if inputs is None else lambda _: names
        _functions[name] = Registered(
            name, function, str(version), declared, threads=threads, cache=bool(cache)
        )
        return function

    return register


def find(name: str, version: str = "") -> Registered:
    found = _find(name)
    if version not in ("", found.version):
        raise ValueError(
            f"transform {quoted(name)} has version {quoted(found.version)} on this "
            f"worker and {quoted(version)} on another: install the same one on all"
        )
    return found


def _find(name: str) -> Registered:
    if name in _BUILT_IN:
        module, decoder = _BUILT_IN[name]
        call = f"{decoder.removeprefix('lancefeed.')}()"
        function = getattr(
            needing(f"{__package__}.{module}", module, f"{call} on the worker"),
            name.rpartition(".")[2],
        )

        def inputs(arguments: dict[str, Any]) -> list[str]:
            return SETTINGS[decoder](**arguments).inputs

        return Registered(name, function, "1", inputs, call, cache=name == SHRINK_IMAGE)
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
