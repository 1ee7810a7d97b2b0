"""Where a worker says the time of a Read went."""

import json
from contextlib import suppress

KEY = "lancefeed-seconds"  # in the trailing metadata
CAUSES = ("admission", "storage", "transforms")


def encode(seconds: dict[str, float], **more: object) -> str:
    return json.dumps({cause: round(max(0, seconds.get(cause, 0)), 6) for cause in CAUSES} | more)


def decode(text: str | bytes) -> dict[str, float]:
    """Parses the seconds by cause, or returns nothing if a proxy has dropped the text."""
    with suppress(ValueError, TypeError, LookupError):
        return {cause: float(json.loads(text)[cause]) for cause in CAUSES}
    return {}


def masked(text: str | bytes) -> list[tuple[int, str]]:
    """Returns the id and the fault of each row that the read has blanked since its last report."""
    with suppress(ValueError, TypeError, LookupError):
        return [(int(row), str(reason)) for row, reason in json.loads(text)["masked"]]
    return []


def functions(text: str | bytes) -> dict[str, float]:
    """Returns the seconds that each function has run for the read so far."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        return {name: float(each) for name, each in json.loads(text)["functions"].items()}
    return {}
