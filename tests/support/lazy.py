"""Modules that are imported at their first use.

Each of pytest's processes collects every test, and only two of them are to load TensorFlow.
"""

import importlib


class _LazyModule:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith(("_", "pytest")):  # pytest asks this of all that a test file names
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


tf = _LazyModule("tensorflow")
keras = _LazyModule("keras")
keras_models = _LazyModule("support.keras_models")
