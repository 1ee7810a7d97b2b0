"""Every name that the integrations use and other libraries do not promise to keep.

Each is looked up here, so an upgrade that removes one raises, and changes no row without a word.
"""

import sys
from collections.abc import Iterator
from functools import cache, reduce
from importlib import import_module
from types import FrameType
from typing import Any

TESTED = {
    "accelerate": "1.16",
    "jax": "0.10",
    "keras": "3.16",
    "lightning": "2.6",
    "lightning_fabric": "2.6",
    "pytorch_lightning": "2.6",
    "tensorflow": "2.22",
    "tf_keras": "2.22",
    "torch": "2.13",
    "torchdata": "0.11",
    "transformers": "5.27",
    "trl": "1.21",
}


def gone(package: str, name: str) -> RuntimeError:
    version = getattr(sys.modules.get(package), "__version__", "")
    return RuntimeError(
        f"lancefeed needs {name}, which {package} {version} no longer has. It is tested with "
        f"{package} {TESTED[package]}: install that, or upgrade lancefeed"
    )


def attribute(package: str, owner: Any, name: str) -> Any:
    """Gives an attribute of an object that the package has made."""
    try:
        return reduce(getattr, name.split("."), owner)
    except AttributeError:
        raise gone(package, name) from None


@cache
def named(path: str) -> Any:
    """Gives what `module:name` stands for."""
    module, _, name = path.partition(":")
    package = module.partition(".")[0]
    try:
        return attribute(package, import_module(module), name)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or ""):
            raise
        raise gone(package, module) from None


def running(*paths: str) -> Any:
    """Finds the innermost object of one of these classes whose method has called us, or None.

    This is for the few things that a trainer does to its data and tells it in no other way.
    """
    for frame in frames_from(sys._getframe(1)):
        package = package_of(frame)
        kinds = tuple(named(path) for path in paths if path.startswith(f"{package}."))
        if kinds and isinstance(found := frame.f_locals.get("self"), kinds):
            return found
    return None


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]
