"""Ctrl-C at any line of ours."""

import sys


def read_with_interrupts(take, count):
    """Calls `take` until it has given `count` values. The k-th call is stopped at its k-th call of
    a function, which is where Python looks for signals, and then made again."""
    found, interrupted = [], 0

    def trace(frame, event, argument):
        nonlocal calls_left
        if event == "call" and "/client/lancefeed/" in frame.f_code.co_filename:
            calls_left -= 1
            if calls_left == 0 and frame.f_code.co_name not in ("__del__", "close", "cancel"):
                raise KeyboardInterrupt

    while len(found) < count:
        calls_left = 1 + len(found) % 37
        sys.settrace(trace)
        try:
            found.append(take())
        except KeyboardInterrupt:
            interrupted += 1
            found.append(take())
        finally:
            sys.settrace(None)
    assert interrupted > 3
    return found
