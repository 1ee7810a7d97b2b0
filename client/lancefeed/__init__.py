"""Feed Lance datasets to any training job. A framework is imported only when it is asked for.

Start with `help(lancefeed.Feed)`, or with `help(lancefeed.from_lance)` for tf.data. The examples
there read small tables in `sample/`, which the repository's `examples/sample_tables.py` writes.
"""

from typing import TYPE_CHECKING, Any

from lancefeed._adapters.installed import check_installed as _check_installed
from lancefeed._calls.mix import mix
from lancefeed._feed import Feed
from lancefeed._from_lance import from_lance
from lancefeed_core.columns.ragged import Ragged
from lancefeed_server.functions.registry import transform
from lancefeed_wire.protocol import __version__ as __version__

if TYPE_CHECKING:
    from lancefeed._dataset import LanceDataset
    from lancefeed._integrations.transformers.trainer import Trainer as Trainer

# Not Trainer, or `import *` would need transformers.
__all__ = ["Feed", "LanceDataset", "Ragged", "from_lance", "mix", "transform"]


def __getattr__(name: str) -> Any:
    if name == "LanceDataset":
        _check_installed("tensorflow")
        from lancefeed._dataset import LanceDataset

        return LanceDataset
    if name == "Trainer":
        _check_installed("transformers")
        from lancefeed._integrations.transformers.trainer import Trainer

        return Trainer
    raise AttributeError(f"module 'lancefeed' has no attribute {name!r}")
