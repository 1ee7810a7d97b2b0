"""Folds a query's clauses into its rows: each wraps the rows before it."""

from dataclasses import replace
from functools import reduce

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.clauses import Clauses
from lancefeed_core.query.constant import Constant
from lancefeed_core.query.context import Context
from lancefeed_core.query.pack import Pack
from lancefeed_core.query.select import Select
from lancefeed_core.query.transform import Transform
from lancefeed_server.decoders.known import call_of
from lancefeed_server.functions.calls import Add, Pick, Work
from lancefeed_server.rows.arranged import Arranged
from lancefeed_server.rows.context import ContextDraft
from lancefeed_server.rows.draft import Draft
from lancefeed_server.rows.functions import FunctionsDraft
from lancefeed_server.rows.lengths import Lengths, lengths_of
from lancefeed_server.rows.measures import Measures
from lancefeed_server.rows.packed import PackDraft
from lancefeed_server.rows.rows import Rows
from lancefeed_server.rows.stored import StoredDraft


def rows_of(table: StoredDraft, clauses: Clauses) -> Rows:
    """They can be read in any order."""
    rows = _folded(table, clauses).rows()
    return rows if rows.summary.transformation else Arranged(rows)


def stored_lengths(table: StoredDraft, clauses: Clauses, column: str) -> Lengths:
    """Of the stored rows that the query keeps."""
    if not isinstance(draft := numbered(table, clauses), StoredDraft):
        raise ValueError("packed sequences have one length, so they need no bucket_by")
    return lengths_of(draft, column)


def measures_of(table: StoredDraft, clauses: Clauses, rows: Rows) -> Measures:
    if not any(clause.is_measure for clause in clauses):
        return Measures()
    if isinstance(draft := numbered(table, clauses), StoredDraft):
        return Measures.of_stored(draft)
    return Measures.of_packed(clauses, rows.count)


def numbered(table: StoredDraft, clauses: Clauses) -> StoredDraft | PackDraft:
    """What gives the query's rows their numbers."""
    draft = _folded(table, clauses)
    draft = draft.before if isinstance(draft, FunctionsDraft) else draft
    draft = draft.centres if isinstance(draft, ContextDraft) else draft
    assert isinstance(draft, StoredDraft | PackDraft)
    return draft


def _folded(table: StoredDraft, clauses: Clauses) -> Draft:
    def wrapped(before: Draft, clause: Clause) -> Draft:
        if clause.goes_to_storage:
            return before.filtered(clause, {})
        match before, clause:
            case StoredDraft() as stored, Select() as select:
                return stored.selected(select)
            case StoredDraft() as stored, Pack() as pack:
                return PackDraft(stored, pack)
            case StoredDraft() as stored, Context() as context:
                return ContextDraft(stored, stored, context)
            case FunctionsDraft() as functions, _:
                return replace(functions, works=(*functions.works, _work_of(clause)))
        return FunctionsDraft(table.supplies, before, (_work_of(clause),))

    first: Draft = table
    return reduce(wrapped, clauses, first)


def _work_of(clause: Clause) -> Work:
    match clause:
        case Transform():
            return call_of(clause)
        case Constant():
            return Add(clause.name, clause.value)
        case Select():
            return Pick.of(clause)
    raise TypeError(f"{clause.call} works only on stored rows")
