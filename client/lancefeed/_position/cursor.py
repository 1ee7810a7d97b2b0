"""A place in a run, as every adapter keeps it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from lancefeed._chain.chain import Chain, Part, peel
from lancefeed._chain.identity import fingerprint, recipe
from lancefeed._chain.mixture import Handover
from lancefeed._position.saved import SavedSource
from lancefeed_core.order.order import Order
from lancefeed_core.order.slice import Slice
from lancefeed_core.order.stage import Stage


@dataclass(frozen=True)
class Change:
    """Records where a run went on with another batch size, mix or version of its table."""

    steps_before: int  # the run's steps before the first of the changed chain
    stages: tuple[Stage, ...]  # of that chain, without a last skip and take
    left_out: tuple[SavedSource, ...] = ()  # the sources that a mix now leaves out


@dataclass(frozen=True)
class Cursor:
    """The next element is number `step` of what `chain` gives in that epoch."""

    chain: Chain
    epoch: int = 0
    step: int = 0
    earlier_passes: int = 0  # over a chain that repeats, whose cycles are the epochs
    # After a change, or a call on a resumed dataset, `chain` holds for this pass alone.
    later_chain: Chain | None = None
    change: Change | None = None

    @property
    def whole_chain(self) -> Chain:
        """Returns the chain as the program wrote it, which whole epochs read."""
        return self.later_chain or self.chain

    @property
    def is_midway(self) -> bool:
        return bool(self.step or self.later_chain)

    @property
    def steps(self) -> int | None:
        """Returns the number of steps in its pass, from step 0. None is endless."""
        return self.chain.order.steps

    @cached_property
    def rest(self) -> Chain:
        """Returns the chain that gives what is left of its pass."""
        return self.chain.then(Slice(self.step)) if self.step else self.chain

    @property
    def pass_number(self) -> int:
        """Returns what workers are sent as the epoch."""
        return self.earlier_passes if self.chain.repeats else self.epoch

    @property
    def order(self) -> Order:
        """Returns the order of `rest`, with the epoch at which its cycles start."""
        return self._from_first_epoch(self.rest.order)

    @property
    def parts(self) -> list[Part]:
        """Returns the parts of `rest`, with the epoch at which their cycles start."""
        return [part._replace(order=self._from_first_epoch(part.order)) for part in self.rest.parts]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.rest, self.epoch, self.earlier_passes)

    @cached_property
    def order_name(self) -> str:
        """Returns a name that is equal for all the epochs, versions, splits and lengths of one
        order."""
        return recipe(replace(self.whole_chain, stages=peel(self.whole_chain.stages)[0]))

    def reads_like(self, other: "Cursor") -> bool:
        """Tells whether the two differ in nothing but their `pass_number`."""
        return self.chain.input is other.chain.input and self.order == other.order

    def after(self, steps: int) -> "Cursor":
        return replace(self, step=min(self.step + steps, self.chain.order.end))

    def checked_after(self, steps: int, call: str) -> "Cursor":
        """Returns the cursor that many steps on, and names the user's call if there is no such
        step."""
        left = self.rest.order.steps
        if steps < 0 or (left is not None and steps > left):
            raise ValueError(
                f"step {steps} is not among the {left} that this dataset has: to count steps "
                f"across epochs, call {call} on the dataset after repeat()"
            )
        return self.after(steps)

    def at_epoch(self, epoch: int) -> "Cursor":
        """Returns the start of that epoch. Only its own epoch starts midway."""
        return self if epoch == self.epoch else Cursor(self.whole_chain, epoch)

    def passes_later(self, count: int) -> "Cursor":
        """Returns the start of the whole pass that comes that many after its own."""
        chain = self.whole_chain
        if chain.repeats:
            return Cursor(chain, self.epoch, earlier_passes=self.earlier_passes + count)
        return Cursor(chain, self.epoch + count)

    def then(self, stage: Stage) -> "Cursor":
        """Adds a stage.

        The stage applies to the rest of this pass, and to the whole of later ones.
        """
        whole = self.whole_chain.then(stage)
        if not self.is_midway:
            return replace(self, chain=whole)
        rest = self.rest.then(stage)
        if rest.stages == self.rest.stages and whole.stages == self.whole_chain.stages:
            return self
        return replace(self, chain=rest, step=0, later_chain=whole)

    def on(self, made: Chain) -> "Cursor":
        """Returns the same place in a chain that a call has made of `rest`."""
        if not self.is_midway:
            return replace(self, chain=made)
        if made.stages[: len(self.rest.stages)] != self.rest.stages:
            raise ValueError("that call changes the order of the rows: put it before resume()")
        cursor = replace(self, chain=replace(made, stages=self.chain.stages))
        if self.later_chain:
            rows = replace(made.mixture, handover=Handover()) if made.mixture else made.input
            later = replace(made, input=rows, stages=self.later_chain.stages)
            cursor = replace(cursor, later_chain=later)
        for added in made.stages[len(self.rest.stages) :]:
            cursor = cursor.then(added)
        return cursor

    def map(self, change: Callable[[Chain], Chain]) -> "Cursor":
        """Changes the chain of this pass and that of later ones."""
        chain, later = change(self.chain), self.later_chain and change(self.later_chain)
        is_same = chain is self.chain and later is self.later_chain
        return self if is_same else replace(self, chain=chain, later_chain=later)

    def _from_first_epoch(self, order: Order) -> Order:
        if not (self.epoch and self.chain.repeats):
            return order
        return replace(order, first_epoch=order.first_epoch + self.epoch)
