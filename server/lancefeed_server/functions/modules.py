"""The operator's modules, as they were when the worker started.

A process that starts later must run the same code, or one version would stand for two functions.
"""

import os
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any

import xxhash

from lancefeed_server.functions import registry


@dataclass(frozen=True)
class Modules:
    names: tuple[str, ...] = ()
    # The path and the text of each that they import, but for installed libraries.
    sources: dict[str, tuple[str, bytes]] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, names: Sequence[str]) -> "Modules":
        """Imports them."""
        before = set(sys.modules)
        registry.load(names)
        libraries = tuple(
            sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib")
        )
        sources = {}
        for name in {*sys.modules} - before:
            path = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
            is_named = any(name.partition(".")[0] == each.partition(".")[0] for each in names)
            if path.endswith(".py") and (is_named or not path.startswith(libraries)):
                sources[name] = path, Path(path).read_bytes()
        return cls(tuple(names), sources)

    def load(self) -> None:
        sys.meta_path.insert(0, self)
        registry.load(self.names)
        texts = sorted((name, text) for name, (_, text) in self.sources.items() if _is_users(name))
        registry.note_source(xxhash.xxh3_64_hexdigest(repr(texts).encode()))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        path, text = self.sources[name]
        return spec_from_file_location(name, path, loader=_Pinned(name, path, text))


def _is_users(module: str) -> bool:
    return not module.startswith(("lancefeed.", "lancefeed_core", "lancefeed_server"))


class _Pinned(SourceFileLoader):
    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._text, self.path)
