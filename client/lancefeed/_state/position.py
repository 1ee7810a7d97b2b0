"""A place in a run, as every adapter keeps it."""

from dataclasses import dataclass
from typing import Any

from lancefeed._chain.chain import Chain
from lancefeed._state.formats import written
from lancefeed._state.state import State


@dataclass(frozen=True)
class Position:
    chain: Chain  # at its epoch
    step: int = 0

    @classmethod
    def of(cls, chain: Chain) -> "Position":
        """Where it has been resumed, or else at its start."""
        whole, step = chain.unresumed
        return cls(whole.at_epoch(whole.epoch or 0), step)

    @classmethod
    def checked(cls, chain: Chain, step: int, call: str) -> "Position":
        steps = chain.order.steps
        if step < 0 or (steps is not None and step > steps):
            raise ValueError(
                f"step {step} is not among the {steps} that this dataset has: to count steps "
                f"across epochs, call {call} on the dataset after repeat()"
            )
        return cls(chain, step)

    @property
    def epoch(self) -> int:
        return self.chain.epoch or 0

    @property
    def steps(self) -> int | None:
        return self.chain.order.steps

    def at_epoch(self, epoch: int) -> "Position":
        """Only its own epoch starts midway."""
        return self if epoch == self.epoch else Position(self.chain.whole.at_epoch(epoch))

    def after(self, steps: int) -> "Position":
        return Position(self.chain, min(self.step + steps, self.chain.order.end))

    def state(self) -> dict[str, Any]:
        return written(State.of(self.chain, self.step))
