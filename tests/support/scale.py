"""A sixteenth of the sizes and shorter waits, so that a small table has many pieces and windows."""

import importlib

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
    "lancefeed_server.serving.data_port": {"IDLE_SECONDS": 6.0},
    "lancefeed_server.serving.process": {"_NOTICE_SECONDS": 0.3},
}


def scale_down(assign=setattr):
    for name, constants in _SIZES.items():
        module = importlib.import_module(name)
        for constant in constants:
            assign(module, constant, getattr(module, constant) // 16)
    for name, values in _SECONDS.items():
        for constant, value in values.items():
            assert hasattr(importlib.import_module(name), constant)
            assign(importlib.import_module(name), constant, value)
