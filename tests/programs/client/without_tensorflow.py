"""Runs commands where TensorFlow cannot be imported, and prints what `from_lance` says there."""

import sys
from importlib import import_module

import_module("lancefeed_server.serving.serve")
assert "lancefeed" not in sys.modules
lancefeed = import_module("lancefeed")
import_module("lancefeed._cli")

assert "tensorflow" not in sys.modules
sys.modules["tensorflow"] = None
for command in (["describe"], ["bench", "--column", "tokens"]):
    lancefeed._cli.main([*command, sys.argv[1]], standalone_mode=False)
try:
    lancefeed.from_lance("anything")
except ImportError as error:
    print(error)
