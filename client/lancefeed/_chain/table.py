"""A chain's input that is one pinned snapshot, with the clauses that choose its rows."""

import numbers
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lancefeed._arguments import unwrapped
from lancefeed._reader.connection import Connection
from lancefeed_core.order.known import Class, Counts
from lancefeed_core.query.clause import Clause
from lancefeed_core.query.clauses import Clauses, extended
from lancefeed_core.query.join import Pin, joins_in, with_pins
from lancefeed_core.query.sample import Sample
from lancefeed_core.query.stored import as_meant_in
from lancefeed_core.query.transform import Transform
from lancefeed_wire.protocol import OURS
from lancefeed_wire.v1 import lancefeed_pb2 as pb

FORMAT = 5  # of the states that this release writes


@dataclass(frozen=True, eq=False)
class Table:
    connection: Connection
    plan: pb.PlanResponse  # of the snapshot and the clauses
    asked_version: int | None
    clauses: Clauses = ()
    is_pinned: bool = False  # by the user or a state, so that no restart finds another version
    # With these three, `_position/stored` gives the calls the meaning of an earlier release.
    meaning: int = FORMAT  # the format of that release
    written: Clauses = ()  # the clauses as the user gave them, before the client rewrote any
    positional_seeds: frozenset[int] = frozenset()

    @classmethod
    def open(cls, connection: Connection, version: int | str | None) -> "Table":
        query, version = pb.Query(dataset=connection.uri.name, clauses=[OURS]), unwrapped(version)
        if isinstance(version, str):
            query.tag = version
        elif isinstance(version, numbers.Integral) and 0 <= int(version) < 1 << 63:
            query.version = int(version)
        elif version is not None:
            raise ValueError(f"version is a number from 1 up, or a tag, not {version!r}")
        asked = query.version if query.HasField("version") else None
        return cls(connection, connection.plan(query), asked, is_pinned=version is not None)

    @property
    def schema_message(self) -> bytes:
        return self.plan.schema

    @property
    def branch(self) -> str:
        return self.plan.snapshot.partition("@")[2]

    @property
    def counts(self) -> Counts:
        return counts_of(self.plan)

    @property
    def sent_clauses(self) -> Clauses:
        return as_meant_in(self.meaning, self.clauses)

    @property
    def pins(self) -> list[Pin]:
        """Returns the versions of the tables that it joins."""
        return [join.pin for join in joins_in(self.clauses)]

    @property
    def has_transforms(self) -> bool:
        return any(isinstance(clause, Transform) for clause in self.clauses)

    @property
    def splits_by_id(self) -> bool:
        return any(isinstance(each, Sample) and each.by is None for each in self.clauses)

    def query(self, clauses: Sequence[Clause] | None = None) -> pb.Query:
        """Builds the query of the pinned snapshot, with these clauses in place of its own."""
        sent = (self if clauses is None else replace(self, clauses=tuple(clauses))).sent_clauses
        return pb.Query(
            dataset=self.connection.uri.name,
            version=self.plan.version,
            snapshot=self.plan.snapshot,
            identity=self.plan.identity,
            job=self.connection.job,
            clauses=[OURS, *(each.to_proto() for each in sent)],
        )

    def ask(self, is_slow: bool = False, **wanted: Any) -> pb.PlanResponse:
        """Asks a worker for the plan again, with more details.

        It passes on the warnings that are new.
        """
        plan = self.connection.plan(self.query(), is_slow, **wanted)
        for warning in (each for each in plan.warnings if each not in self.plan.warnings):
            warnings.warn(warning, stacklevel=6)
        return plan

    def with_clause(self, clause: Clause, written: Clause | None = None) -> "Table":
        written = written or clause
        plan = replace(self, clauses=extended(self.clauses, clause)).ask(clause.is_slow_to_plan)
        if isinstance(clause, Transform) and isinstance(written, Transform):
            version = plan.transform_versions[-1]
            clause, written = replace(clause, version=version), replace(written, version=version)
        return replace(
            self, plan=plan, clauses=(*self.clauses, clause), written=(*self.written, written)
        )

    def at_version(self, version: int, branch: str, joined: Sequence[Pin] = ()) -> "Table":
        """Opens the same table at another version.

        An empty `branch` is the one that the URI names. `joined` is as for `pins_among`.
        """
        pins = self.pins_among(joined)
        if version == self.plan.version and pins == self.pins:
            return replace(self, is_pinned=True)
        clauses, written = (with_pins(each, iter(pins)) for each in (self.clauses, self.written))
        moved = replace(self, clauses=clauses, written=written, is_pinned=True)
        query = moved.query()
        query.version, query.snapshot, query.identity = version, branch and f"@{branch}", ""
        return replace(moved, plan=self.connection.plan(query, is_slow=bool(pins)))

    def pins_among(self, others: Sequence[Pin]) -> list[Pin]:
        """Gives each join the next of these that is of its table, and else leaves it its own.

        A table that has been moved or copied is known by its place in the list.
        """
        own, left = self.pins, list(others)
        names = [{pin.dataset for pin in pins} for pins in (own, left)]
        for at, pin in enumerate(own):
            is_moved = len(own) == len(others) and pin.dataset not in names[1]
            alike = [others[at]] if is_moved and others[at].dataset not in names[0] else []
            for found in [*alike, *(each for each in left if each.dataset == pin.dataset)][:1]:
                own[at] = found._replace(dataset=pin.dataset)
                left.remove(found)
        return own

    def check_readable(self) -> None:
        """Raises if the table cannot be read safely.

        The call itself cannot tell, since a later `resume` may pin a version or an earlier meaning.
        """
        if self.plan.refusal:
            raise ValueError(self.plan.refusal)
        if self.plan.has_moved_rows and not self.is_pinned:
            raise ValueError(
                f"random_split() goes by row ids, and rows of {self.connection.uri} may have got "
                "new ones, by compaction, an update, an overwrite or --replace. That would move "
                "held-out rows into training. Pass by= with a column that names each row, or pin "
                f"the table with version={self.plan.version}"
            )


def counts_of(plan: pb.PlanResponse) -> Counts:
    return Counts(plan.drawn_rows, [Class(c.name, c.rows, c.bucket) for c in plan.classes])
