"""What makes two chains the same: the description of a chain, and the fingerprint of that."""

import hashlib
import json
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed_core.order.kinds import stage_to_dict
from lancefeed_core.order.shuffle import with_window
from lancefeed_core.query.description import Description


def described(chain: Chain) -> Description:
    """Describes the clauses of a chain over one table."""
    description, (table,) = Description(), chain.tables
    for clause in table.clauses[: chain.clauses_before_batch]:
        clause.add_to(description)
    if column := chain.order.measured_column:
        description.depend_on(column)
    for clause in table.clauses[chain.clauses_before_batch :]:
        clause.add_to(description)
    return description


def fingerprint(chain: Chain, epoch: int = 0, earlier_passes: int = 0) -> str:
    """Hashes all that decides the rows and their order.

    Iterator checkpoints hold this, so its recipe is fixed.
    """
    return digest(list(fingerprint_parts(chain, epoch, earlier_passes).values()))


def fingerprint_parts(chain: Chain, epoch: int, earlier_passes: int) -> dict[str, Any]:
    lead = chain.source_chains[0]
    description, (table,) = described(lead), lead.tables
    parts: dict[str, Any] = {
        "snapshot": table.plan.identity if table.plan.branch else files_id(table.plan.snapshot),
        "rows": description.rows,
        "stages": list(map(stage_to_dict, chain.stages)),
    }
    if mixture := chain.mixture:
        epochs = [source.first_epoch for source in mixture.sources]
        parts["sources"] = list(map(fingerprint, chain.source_chains, epochs))
        if any(given := mixture.handover.given.values()):
            parts["given"] = {"given": list(given)}
        if sequels := mixture.handover.sequels:
            parts["sequels"] = [[name, stage_to_dict(each)] for name, each in sequels.items()]
    if description.transforms:
        parts["transforms"] = description.transforms
    if (epoch or earlier_passes) and chain.varies_by_epoch:
        parts["epoch"] = [epoch, earlier_passes]
    if description.details:
        parts["details"] = {"details": description.details}
    if description.filters_before_context is not None:
        parts["context"] = {"context": description.filters_before_context}
    if table.pins:
        parts["joined"] = {"joined": [pin.identity for pin in table.pins]}
    if table.sent_clauses != table.clauses:
        parts["meaning"] = {"format": table.meaning}
    return parts


def recipe(chain: Chain) -> str:
    """Returns a key that is equal for chains that choose and order rows alike, whatever their
    tables' versions."""
    parts: list[Any] = [stage_to_dict(stage) for stage in chain.stages] if chain.mixture else []
    for source, own in zip(chain.sources, chain.source_chains, strict=True):
        description = described(own)
        stages = [stage_to_dict(with_window(stage, 0)) for stage in own.stages]
        parts += [source.table.connection.uri.name, source.first_epoch, stages]
        parts += [description.rows, description.details, description.transforms]
    return digest(parts)


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def files_id(snapshot: str) -> str:
    return snapshot.partition("@")[0]
