"""A `take` and a `skip` that part a shuffled order between them."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Cut:
    """Another epoch would cut another order, so both sides must keep to one."""

    count: int
    calls: set[str] = field(default_factory=set)
    epochs: set[int] = field(default_factory=set)  # that have been read
    is_of_stored_run: bool = False

    def check(self, epoch: int, repeats: bool) -> None:
        if len(self.epochs) < 2:
            self.epochs.add(epoch)
        if len(self.calls) > 1 and (repeats or len(self.epochs) > 1) and not self.is_of_stored_run:
            raise ValueError(
                f"take({self.count}) and skip({self.count}) cut a new order in each epoch, so they "
                "would share rows: call them straight after shuffle(), or use random_split()"
            )
