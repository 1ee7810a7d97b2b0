"""What makes two chains the same: the description of a chain, and the fingerprint of that."""

import hashlib
import json
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed_core.order.kinds import stage_to_dict
from lancefeed_core.query.description import Description
from lancefeed_core.query.stored import as_format_3_meant

FORMAT = 4


def described(chain: Chain) -> Description:
    """Of the clauses of a chain over one table."""
    description, (table,) = Description(), chain.tables
    for clause in table.clauses[: chain.clauses_before_batch]:
        clause.add_to(description)
    if column := chain.order.measured_column:
        description.depend_on(column)
    for clause in table.clauses[chain.clauses_before_batch :]:
        clause.add_to(description)
    return description


def fingerprint(chain: Chain, as_format: int = FORMAT) -> str:
    """Iterator checkpoints hold this, so its recipe is fixed. Earlier formats told fewer chains
    apart: 1 missed a branch with main's files under other column names, 2 the `details`, and 3
    where a context stands among the filters."""
    lead = chain.source_chains[0]
    description, plan = described(lead), lead.tables[0].plan
    snapshot = plan.identity if plan.branch and as_format > 1 else files_id(plan.snapshot)
    identity: list[Any] = [snapshot, description.rows, list(map(stage_to_dict, chain.stages))]
    if chain.mixture:
        identity.append([fingerprint(each, max(2, as_format)) for each in chain.source_chains])
        if any(given := chain.mixture.handover.given.values()):
            identity.append({"given": list(given)})
        if sequels := chain.mixture.handover.sequels:
            identity.append([[name, stage_to_dict(each)] for name, each in sequels.items()])
    if description.transforms:
        identity.append(description.transforms)
    if (chain.epoch or chain.earlier_passes) and chain.varies_by_epoch:
        identity.append([chain.epoch, chain.earlier_passes])
    if description.details and as_format > 2:
        identity.append({"details": description.details})
    if description.filters_before_context is not None and as_format > 3:
        identity.append({"context": description.filters_before_context})
    clauses = lead.tables[0].clauses
    if lead.tables[0].means_as_format_3 and as_format > 3 and as_format_3_meant(clauses) != clauses:
        identity.append({"format": 3})
    text = json.dumps(identity, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def files_id(snapshot: str) -> str:
    return snapshot.partition("@")[0]
