"""What a query meant in the releases that wrote states of formats 1 to 3.

It is reached only through what they stored, so that such a run goes on with the rows that it had.
"""

from lancefeed_core.query.clauses import Clauses, in_sql
from lancefeed_core.query.context import Context
from lancefeed_core.query.select import Select


def as_meant_in(format: int, clauses: Clauses) -> Clauses:
    """Returns the clauses as an earlier format meant them.

    Up to format 3, a filter after a context did not see the names that selects had given.
    """
    if format > 3:
        return clauses
    stored = len(in_sql(clauses))
    if not (clauses[stored:] and isinstance(clauses[stored], Context)):
        return clauses
    later = clauses[stored + 1 :]
    last_filter = max((at for at, each in enumerate(later) if each.is_filter), default=0)
    if not any(isinstance(each, Select) and each.definitions for each in later[:last_filter]):
        return clauses
    return *clauses[: stored + 1], *sorted(later, key=lambda clause: not clause.is_filter)
