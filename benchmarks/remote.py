"""The side of a call that runs in another process."""

import json
import pkgutil
import sys


def call_by_name(function: str, *arguments):
    return pkgutil.resolve_name(f"benchmarks.{function}")(*arguments)


def answer_calls(functions: dict) -> None:
    """For `servers.peer`."""
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print("=" + json.dumps(functions[name](*arguments)), flush=True)
