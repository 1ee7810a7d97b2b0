"""A sixteenth of the sizes and shorter waits, so that a small table has many pieces and windows."""

import importlib

from support.forks import set_constants

_SIZES = {
    "lancefeed_core.planning.pieces": [
        *("_CHUNK_BYTES", "_PAGE_CHUNK_BYTES", "_MIN_PIECE_BYTES", "_MAX_PIECE_BYTES"),
        *("_PIECE_BYTES_PER_COLUMN", "_MAX_WINDOW_BYTES"),
    ],
    "lancefeed_core.order.windows": ["_WINDOW_STORED_BYTES"],
    "lancefeed_core.order.stratified": ["_LARGE_ROWS_IN_WINDOW"],
    "lancefeed._reader.read_ahead": ["_HELD_BYTES", "_MIN_ALLOWANCE_BYTES"],
}
_SECONDS = {
    "lancefeed._reader.endpoints": {"_SILENT_SECONDS": 0.5, "_FROZEN_SECONDS": 2.0},
    "lancefeed_server.delivery.worker": {"_STALL_IF_WANTED_SECONDS": 0.5, "_STALL_SECONDS": 2.0},
    "lancefeed._reader.data_port": {"_GIVE_UP_AFTER_SECONDS": 4.0},
    "lancefeed_server.serving.process": {"_NOTICE_SECONDS": 0.3},
}


SCALED = _SECONDS | {
    module: {name: getattr(importlib.import_module(module), name) // 16 for name in names}
    for module, names in _SIZES.items()
}


def scale_down(assign):
    set_constants(SCALED, assign)
