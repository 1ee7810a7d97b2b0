"""`head`."""

import pyarrow as pa

from lancefeed._adapters.arrow import first_rows
from lancefeed._arguments import at_least
from lancefeed._position.chained import Chained


def head(self: Chained, n: int = 5) -> pa.Table:
    """Gives the first `n` rows of the next pass as a table, and counts as no pass itself.

    They are as the workers send them: with their nulls, and before any padding.
    """
    run = self._run
    return first_rows(run.pass_at(run.upcoming), at_least(0, "n", n))
