"""Where a pipeline's next pass starts."""

from lancefeed._position.cursor import Cursor
from lancefeed._position.passes import Pass
from lancefeed._position.run import Run


class Start:
    """The run decides. An integration overrides this for a trainer that keeps its own count."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @property
    def is_deferred(self) -> bool:
        """Tells whether a trainer is making iterators before it knows their epoch."""
        return False

    @property
    def is_trained_on(self) -> bool:
        return False

    def settle(self) -> None:
        """Lets a trainer that is about to start replace the run by one that it has stored."""

    def begin(self, is_seen: bool = True) -> tuple[Pass, int]:
        """Gives the pass, and the step in it. One that Python does not see may never be read."""
        return self.run.begin(), 0

    def first_of_trainer(self) -> tuple[int, int] | None:
        """Returns the index of the pass and the step at which a trainer is about to start."""
        return None

    @property
    def for_length(self) -> Cursor:
        """Returns the cursor whose length is reported.

        A trainer ends every epoch after the length that it saw first, so it gets a whole one.
        """
        self.settle()
        is_whole = self.run.is_resumed and self.is_trained_on
        return self.run.pass_at(1) if is_whole else self.run.current
