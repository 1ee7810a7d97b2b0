"""This release, and the protocol that it speaks. Two sides with other protocols do not talk."""

from collections.abc import Sequence

from lancefeed_wire.v1 import lancefeed_pb2 as pb

__version__ = "0.3.0"
# Raise it whenever one side could misread the other, as by ignoring a new field.
NUMBER = 3
OURS = pb.Clause(protocol={"number": NUMBER, "release": __version__})

# The first protocol had no number. It is known by its words, and by its trainers naming a job.
_FIRST = pb.Protocol(number=1, release="0.1.0")
FIRST_REFUSAL = "the query has a clause that this worker does not know"


def after_protocol(query: pb.Query) -> Sequence[pb.Clause]:
    """Returns the query's other clauses, if its sender speaks our protocol."""
    is_named = bool(query.clauses) and query.clauses[0].HasField("protocol")
    theirs = query.clauses[0].protocol if is_named else _FIRST
    if (is_named or query.job) and theirs.number != NUMBER:
        raise ValueError(mismatch(trainer=theirs, worker=OURS.protocol))
    return query.clauses[1:] if is_named else query.clauses


def mismatch(trainer: pb.Protocol = OURS.protocol, worker: pb.Protocol = _FIRST) -> str:
    older = "worker" if worker.number < trainer.number else "trainer"
    return (
        f"the trainer has lancefeed {trainer.release:.40} (protocol {trainer.number}) and the "
        f"worker has {worker.release:.40} (protocol {worker.number}): upgrade the {older}"
    )
