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
from lancefeed_server.rows.context import ContextRelation
from lancefeed_server.rows.functions import FunctionsRelation
from lancefeed_server.rows.history import HistoryRelation
from lancefeed_server.rows.join import JoinRelation
from lancefeed_server.rows.pack_plan import PackRelation
from lancefeed_server.rows.relation import Relation
from lancefeed_server.rows.resources import Resources
from lancefeed_server.rows.stored import StoredRelation, TableRelation
from lancefeed_server.rows.widened import PickRelation
from lancefeed_wire.v1 import lancefeed_pb2 as pb


def folded(table: StoredRelation, clauses: Clauses) -> Relation:
    def wrapped(before: Relation, clause: Clause) -> Relation:
        if clause.goes_to_storage:
            return before.filtered(clause, {})
        match before, clause:
            case StoredRelation() as stored, Select() as select:
                return stored.selected(select)
            case StoredRelation() as stored, Pack() as pack:
                return PackRelation(stored, pack)
            case StoredRelation() as stored, Context() as context:
                return ContextRelation(stored, context, stored)
            case TableRelation() as rows, Select() as select:
                return PickRelation(rows, Pick.of(select))
            case TableRelation() as rows, History() as history:
                return HistoryRelation.of(rows, history)
            case TableRelation() as rows, Join() as join:
                return JoinRelation.of(rows, join, _other_table(table.resources, join))
            case FunctionsRelation() as functions, _:
                return replace(functions, works=(*functions.works, _work_of(clause)))
        return FunctionsRelation(table.resources, before, (_work_of(clause),))

    first: Relation = table
    return reduce(wrapped, clauses, first)


def _other_table(resources: Resources, join: Join) -> TableRelation:
    if not join.pin.snapshot.partition("@")[0]:
        raise ValueError("a join must name the version and the snapshot that Plan gave")
    snapshot = resources.open(pb.Query(**join.pin._asdict()))
    other = folded(StoredRelation(resources, snapshot, is_looked_up=True), join.clauses)
    assert isinstance(other, TableRelation)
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
