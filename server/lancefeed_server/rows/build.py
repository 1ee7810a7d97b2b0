"""Folds a query's clauses into its rows: each wraps the rows before it."""

from dataclasses import replace
from functools import reduce

from lancefeed_core.query.clause import Clause
from lancefeed_core.query.clauses import Clauses
from lancefeed_core.query.constant import Constant
from lancefeed_core.query.context import Context
from lancefeed_core.query.history import History
from lancefeed_core.query.join import Join
from lancefeed_core.query.pack import Pack
from lancefeed_core.query.select import Select
from lancefeed_core.query.transform import Transform
from lancefeed_server.decoders.known import call_of
from lancefeed_server.functions.calls import Add, Pick, Work
from lancefeed_server.rows.context import ContextDraft
from lancefeed_server.rows.draft import Draft
from lancefeed_server.rows.functions import FunctionsDraft
from lancefeed_server.rows.history import HistoryDraft
from lancefeed_server.rows.join import JoinDraft
from lancefeed_server.rows.packed import PackDraft
from lancefeed_server.rows.stored import StoredDraft, TableDraft
from lancefeed_server.rows.supplies import Supplies
from lancefeed_server.rows.widened import PickDraft
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def folded(table: StoredDraft, clauses: Clauses) -> Draft:
    def wrapped(before: Draft, clause: Clause) -> Draft:
        if clause.goes_to_storage:
            return before.filtered(clause, {})
        match before, clause:
            case StoredDraft() as stored, Select() as select:
                return stored.selected(select)
            case StoredDraft() as stored, Pack() as pack:
                return PackDraft(stored, pack)
            case StoredDraft() as stored, Context() as context:
                return ContextDraft(stored, context, stored)
            case TableDraft() as rows, Select() as select:
                return PickDraft(rows, Pick.of(select))
            case TableDraft() as rows, History() as history:
                return HistoryDraft.of(rows, history)
            case TableDraft() as rows, Join() as join:
                return JoinDraft.of(rows, join, _other_table(table.supplies, join))
            case FunctionsDraft() as functions, _:
                return replace(functions, works=(*functions.works, _work_of(clause)))
        return FunctionsDraft(table.supplies, before, (_work_of(clause),))

    first: Draft = table
    return reduce(wrapped, clauses, first)


def _other_table(supplies: Supplies, join: Join) -> TableDraft:
    if not join.pin.snapshot.partition("@")[0]:
        raise ValueError("a join must name the version and the snapshot that Plan gave")
    snapshot = supplies.open(pb.Query(**join.pin._asdict()))
    other = folded(StoredDraft(supplies, snapshot, is_looked_up=True), join.clauses)
    assert isinstance(other, TableDraft)
    return other


def _work_of(clause: Clause) -> Work:
    match clause:
        case Transform():
            return call_of(clause)
        case Constant():
            return Add.of(clause)
        case Select():
            return Pick.of(clause)
    raise TypeError(f"{clause.call} works only on stored rows")
