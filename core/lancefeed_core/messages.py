"""Wording that many errors share."""

import difflib
from collections.abc import Iterable, Sequence


def quoted(text: str) -> str:
    """Quotes users' text for a message or a log line: escaped, on one line, and short."""
    return repr(text if len(text) <= 200 else text[:200] + "...")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Says that `name` is not among `known`, and what might have been meant."""
    names = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    near = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1)
    message = f"there is no {what} {quoted(name)}"
    if near:
        return f"{message}: did you mean {quoted(by_folded[near[0]])}?"
    if names:
        more = ", ..." if len(names) > 12 else ""
        return f"{message}; there are {', '.join(map(quoted, names[:12]))}{more}"
    return message


def listed_ids(ids: Sequence[int]) -> str:
    more = f" and {len(ids) - 8:,} more" if ids[8:] else ""
    return f"_rowid {', '.join(map(str, ids[:8]))}{more}"
