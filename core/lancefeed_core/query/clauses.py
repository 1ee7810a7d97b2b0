"""All the kinds of clause, and what a sequence of them must keep to."""

import re
from collections.abc import Iterable, Sequence

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.constant import Constant
from lancefeed_core.query.context import Context
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.pack import MarkedPack, Pack
from lancefeed_core.query.sample import Sample
from lancefeed_core.query.select import Select
from lancefeed_core.query.transform import Transform
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_CLAUSES = 64
Clauses = tuple[Clause, ...]
_ALL: list[type[Clause]] = [Filter, Select, Sample, Pack, MarkedPack, Transform, Constant, Context]
_KINDS = {re.sub(r"\B(?=[A-Z])", "_", kind.__name__).lower(): kind for kind in _ALL}
FEATURES = [kind.feature for kind in _ALL if kind.feature]


def extended(clauses: Clauses, clause: Clause) -> Clauses:
    if len(clauses) == MAX_CLAUSES:
        raise ValueError(f"a query has at most {MAX_CLAUSES} filters, selects and transforms")
    clause.check_after(clauses)
    return *clauses, clause


def from_proto(messages: Iterable[pb.Clause]) -> Clauses:
    clauses: Clauses = ()
    for message in messages:
        kind = message.WhichOneof("kind")
        if kind not in _KINDS:
            raise ValueError("the query has a clause that this worker does not know")
        clauses = extended(clauses, _KINDS[kind].from_proto(getattr(message, kind)))
    return clauses


def parted(clauses: Sequence[Clause]) -> tuple[Clauses, Clauses]:
    """Those that Lance works out, and those that work on the rows that it gives."""
    end = next((at for at, clause in enumerate(clauses) if clause.ends_sql), len(clauses))
    stored = (*clauses[:end], *(clause for clause in clauses[end:] if clause.is_sieve))
    return stored, tuple(clause for clause in clauses[end:] if not clause.is_sieve)


def row_deciding(clauses: Sequence[Clause]) -> Clauses:
    """Without those that only work on the values, so that planning them reads none."""
    end = next((at for at, clause in enumerate(clauses) if clause.ends_sql), len(clauses))
    end += end < len(clauses) and isinstance(clauses[end], Pack | Context)
    return *clauses[:end], *(clause for clause in clauses[end:] if clause.is_sieve)
