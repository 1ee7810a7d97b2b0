"""A `take` or a `skip` on an order in which the rows on its other side may come again."""

from typing import NamedTuple


class Cut(NamedTuple):
    call: str  # "take" or "skip"
    order: str  # the fingerprint of what is cut
    edge: int  # the position in that

    @property
    def other_side(self) -> "Cut":
        return self._replace(call="skip" if self.call == "take" else "take")
