"""How functions fail."""


class CallError(ValueError):
    """A function has failed on the rows that it was given."""


class RowError(ValueError):
    """A fault in one row of the batch."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class Crash(CallError):
    """It has ended its process, or raised what is no `Exception`. It cannot say on which row."""


class Overdue(CallError):
    """It has been ended for taking too long."""
