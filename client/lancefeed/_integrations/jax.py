"""JAX's hosts, which build one global array of what each has read."""

from typing import Any

import jax

from lancefeed._adapters.jax import spans_hosts
from lancefeed._integrations.hosts.chains import shared_out
from lancefeed._position.run import Run
from lancefeed_core.order.split import Split


def for_sharding(run: Run, sharding: Any) -> Run:
    """Has the hosts agree on the table, if the sharding spans several.

    Hosts that each read whole batches must still read the same ones.
    """
    if run.start.chain.split or not spans_hosts(sharding):
        return run
    return shared_out(run, Split(jax.process_count(), jax.process_index()))
