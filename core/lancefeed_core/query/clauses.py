"""All the kinds of clause, and what a sequence of them must keep to."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from lancefeed_core.messages import quoted
from lancefeed_core.query.classify import Classify
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.constant import Constant
from lancefeed_core.query.context import Context
from lancefeed_core.query.description import mentions
from lancefeed_core.query.filter import Filter
from lancefeed_core.query.history import History
from lancefeed_core.query.join import Join
from lancefeed_core.query.pack import Pack
from lancefeed_core.query.sample import Sample
from lancefeed_core.query.select import Select, meaning_of
from lancefeed_core.query.transform import Transform
from lancefeed_core.query.weigh import Weigh
from lancefeed_wire.protocol import after_protocol
from lancefeed_wire.v1 import lancefeed_pb2 as pb

MAX_CLAUSES = 64
Clauses = tuple[Clause, ...]
_ALL: list[type[Clause]] = [
    Filter,
    Select,
    Sample,
    Pack,
    Transform,
    Constant,
    Context,
    Weigh,
    Classify,
    History,
    Join,
]
_KINDS = {kind.__name__.lower(): kind for kind in _ALL}


def extended(clauses: Clauses, clause: Clause) -> Clauses:
    if len(clauses) == MAX_CLAUSES:
        raise ValueError(f"a query has at most {MAX_CLAUSES} filters, selects and transforms")
    clause.check_after(clauses)
    # No stored run has a history, so that need not wait for what a state may say.
    if refusal := cutting_split((*clauses, clause), History):
        raise ValueError(refusal)
    return *clauses, clause


def cutting_split(clauses: Clauses, kind: type[Context] | type[History]) -> str:
    """Says why a `random_split` would put the values of one part's rows into another part."""
    for made_at, drawing in enumerate(clauses):
        if not isinstance(drawing, kind) or getattr(drawing, "by_place", False):
            continue
        group = drawing.by and meaning_of(drawing.by, clauses[:made_at])
        for at, split in enumerate(clauses[made_at:], made_at):
            if isinstance(split, Sample) and not (
                split.by and meaning_of(split.by, clauses[:at]) == group
            ):
                remedy = f"by={quoted(drawing.by)} to it" if drawing.by else "the same by= to both"
                return (
                    f"random_split() would cut through what {drawing.call} draws on, so training "
                    f"would see held-out values. Pass {remedy}, or split before {drawing.call}"
                )
    return ""


def clauses_of(query: pb.Query) -> Clauses:
    clauses: Clauses = ()
    for message in after_protocol(query):
        kind = message.WhichOneof("kind")
        if kind not in _KINDS:
            raise ValueError("the query has a clause of no known kind")
        if kind == "join":
            clause: Clause = Join.from_proto(message.join, clauses_of(message.join.other))
        else:
            clause = _KINDS[kind].from_proto(getattr(message, kind))
        clauses = extended(clauses, clause)
    return clauses


def in_sql(clauses: Sequence[Clause]) -> Clauses:
    """Returns the leading clauses, which Lance works out."""
    return tuple(takewhile(lambda clause: not clause.ends_sql, clauses))


def row_deciding(clauses: Sequence[Clause]) -> Clauses:
    """Drops the last clauses that only work on the values, so that planning the others reads
    none."""
    deciding = (
        at
        for at, each in enumerate(clauses, 1)
        if each.is_filter or each.is_measure or isinstance(each, Pack | Context)
    )
    return tuple(clauses[: max([len(in_sql(clauses)), *deciding])])


def bare(clauses: Sequence[Clause], measured: str | None = None, measured_at: int = 0) -> Clauses:
    """Keeps only the clauses that decide the rows and their order, with the definitions that they
    use.

    The order goes by the `measured` column, as it is defined before clause `measured_at`.
    """
    if any(isinstance(each, Join) and each.is_filter for each in clauses):
        return row_deciding(clauses)  # Anything before it may have made its key.
    kept: list[Clause] = []
    texts: list[str] = []
    for at, clause in reversed(list(enumerate(clauses))):
        if measured and at + 1 == measured_at:
            texts.append(measured)
        if isinstance(clause, Select):
            definitions = clause.definitions.items()
            if used := tuple(d for d in definitions if any(mentions(t, d[0]) for t in texts)):
                kept.append(Select(used))
                texts += [sql for _, sql in used]
        elif isinstance(clause, Pack):
            kept.append(replace(clause, carry=()))
            texts += clause.texts
        elif clause.goes_to_storage:
            kept.append(Filter(clause.sql.strip()) if isinstance(clause, Filter) else clause)
            texts += clause.texts
    return tuple(reversed(kept))
