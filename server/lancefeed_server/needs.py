"""Packages that only an extra installs."""

import importlib
from types import ModuleType


def needing(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f'{purpose} needs `pip install "lancefeed[{extra}]"`') from error
