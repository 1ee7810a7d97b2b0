"""How functions fail."""


class CallError(ValueError):
    """A function has failed on the rows that it was given."""


class RowError(ValueError):
    """A fault in one row of the batch."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index
