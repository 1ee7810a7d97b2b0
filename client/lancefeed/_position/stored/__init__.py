"""The one door to all that only earlier formats need.

A run that an earlier release stored goes on with the rows, the order and the augmentation that it
had. Nothing here changes a chain that has not met such a state or checkpoint.
"""

from lancefeed._position.stored.fingerprints import earlier_fingerprints
from lancefeed._position.stored.meanings import (
    UNNOTED_MEANINGS,
    began_earlier,
    is_shuffled_by_trainer,
    meaning_of_splits,
    with_meaning,
    with_own_meaning,
)
from lancefeed._position.stored.sources import completed
from lancefeed._position.stored.states import upgraded, upgraded_note

__all__ = [
    "UNNOTED_MEANINGS",
    "began_earlier",
    "completed",
    "earlier_fingerprints",
    "is_shuffled_by_trainer",
    "meaning_of_splits",
    "upgraded",
    "upgraded_note",
    "with_meaning",
    "with_own_meaning",
]
