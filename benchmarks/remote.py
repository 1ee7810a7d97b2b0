"""The side of `servers.peer` that runs in the peer's own environment."""

import json
import sys


def answer_calls(functions: dict) -> None:
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print("=" + json.dumps(functions[name](*arguments)), flush=True)
