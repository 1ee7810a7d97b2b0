"""A chain as a PyTorch dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from lancefeed._adapters.torch import trainers
from lancefeed._adapters.torch.cursor import Cursor, Leeway
from lancefeed._adapters.torch.tensors import tensors
from lancefeed._chain.chain import Chain
from lancefeed._reader.stats import Stats
from lancefeed._state.formats import as_one_text
from lancefeed._state.position import Position


def dataset_of(chain: Chain, stats: Stats) -> "TorchFeed":
    """Keras takes whatever has `__len__` to be finite."""
    return (TorchFeed if chain.order.steps is None else _FiniteFeed)(chain, stats)


class TorchFeed(IterableDataset):
    """Give it to `DataLoader(dataset, batch_size=None)`. The order is the Feed's own, with any
    number of workers. Each pass is the next epoch, unless `set_epoch` says which it is."""

    def __init__(self, chain: Chain, stats: Stats) -> None:
        self._cursor = Cursor(chain, stats, Leeway(), is_shared_out=False)
        if chain.epoch is not None and chain.whole_stages is None:
            self._cursor.set_epoch(chain.epoch, holds=True)

    def __iter__(self) -> Iterator[Any]:
        self._cursor.settle(self)
        return self._cursor.new_pass(_checked, tensors, self._trainers_place)

    def set_epoch(self, epoch: int) -> None:
        """The epoch of the passes from now on. Only a loaded state's own epoch starts midway."""
        cursor, start = self._cursor, self._cursor.start
        _checked(cursor.chain)
        is_unread = start.step and not cursor.has_begun
        if is_unread and epoch < start.epoch and trainers.accelerate_loader() is not None:
            raise ValueError(
                f"accelerate would go back to epoch {epoch}, and the loaded state is in epoch "
                f"{start.epoch}: use feed.to_dataloader(), which it leaves alone"
            )
        cursor.set_epoch(epoch, holds=True)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The position, which `Feed.resume` takes too.

        Args:
            steps: The batches taken in this pass. It is needed under a plain `DataLoader` with
                workers, which does not tell its dataset.
        """
        if steps is not None:
            start = self._cursor.start
            return as_one_text(
                Position.checked(start.chain, start.step + steps, "state_dict()").state()
            )
        if self._cursor.has_workers:
            raise ValueError(
                "a DataLoader's workers read ahead of the training loop: call state_dict(steps) "
                "with the batches taken in this pass, or use torchdata's StatefulDataLoader"
            )
        state, turn = self._cursor.state_dict(), self._cursor.turn
        return state | {"turn": turn} if get_worker_info() else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state, which may come from another number of hosts."""
        if get_worker_info() or trainers.stateful_iterator() is not None:
            # It loads as a pass begins, so after any set_epoch() that was meant for that pass.
            self._cursor.load_into_pass(state)
        else:
            self._cursor.load(state)

    def _trainers_place(self) -> tuple[int, int] | None:
        """A persistent worker's stack is that of its first pass."""
        cursor, start = self._cursor, self._cursor.start
        if cursor.holds_epoch or (get_worker_info() and cursor.passes > 1):
            return None
        if found := trainers.keras_position(self, start.steps):
            return found
        epoch = trainers.lightning_epoch()
        if epoch is None or start.steps is None:
            return None
        return epoch, start.step if epoch == start.epoch else 0


class _FiniteFeed(TorchFeed):
    def __len__(self) -> int:
        """Of a whole pass, since trainers keep the first that they see."""
        self._cursor.settle(self)
        return self._cursor.start.chain.whole.order.end


def _checked(chain: Chain) -> Chain:
    if chain.split:
        trainers.refuse_second_split()
    return chain
