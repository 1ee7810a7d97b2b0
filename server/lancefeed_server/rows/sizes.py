"""How large rows are."""

from lancefeed_core.arrays import ceil_div
from lancefeed_server.rows.rows import Rows, Wanted
from lancefeed_server.storage.scan import GAP_BYTES_PER_COLUMN
from lancefeed_server.storage.sizes import fixed_width, sampled_sizes, spread_over


def measure_row_bytes(rows: Rows) -> int:
    """Estimates the bytes in a row. It sets the sizes of pieces, and no bound rests on it."""
    widths = list(map(fixed_width, rows.columns.wire.types))
    if all(widths) or not rows.count:
        return max(1, sum(widths))
    try:
        sizes = sampled_sizes(rows.read(Wanted(numbers, 4)) for numbers in spread_over(rows.count))
    except ValueError:  # an expression fails on a row, which is that row's step's to report
        return max(1, sum(widths)) + GAP_BYTES_PER_COLUMN
    return max(1, ceil_div(sum(sizes), len(sizes)))
