"""What the PyTorch dataset and the loader's dataset have in common."""

from dataclasses import replace

from torch.utils.data import IterableDataset, get_worker_info

from lancefeed._adapters.torch.marks import Mark
from lancefeed._adapters.torch.tracker import Leeway, Tracker
from lancefeed._integrations import accelerate
from lancefeed._integrations.hosts.chains import checked
from lancefeed._integrations.hosts.store import job_store
from lancefeed._integrations.hosts.versions import at_agreed_versions
from lancefeed._integrations.keras import fit as keras
from lancefeed._integrations.keras.backup import as_backed_up
from lancefeed._position.run import Run
from lancefeed_core.order.split import Split


class Tracked(IterableDataset):
    def __init__(self, run: Run, leeway: Leeway) -> None:
        self._tracker, self._has_agreed = Tracker(run, leeway), False

    def _length(self) -> int:
        """Returns the length of a whole pass, since trainers keep the first that they see."""
        self._settle()
        return self._tracker.start.whole_chain.order.end

    def _agree(self) -> None:
        """Takes the other processes' version, as soon as they have a group."""
        if not self._has_agreed and job_store():
            self._has_agreed, run = True, self._tracker.run
            self._tracker.rebase(replace(run, start=at_agreed_versions(run.origin)))

    def _settle(self) -> None:
        """Agrees on the version with the other hosts, and with the backup of a Keras `fit` that is
        about to start."""
        self._agree()
        tracker, fit = self._tracker, self._keras_fit()
        if not (fit and fit.backup) or fit.epoch is not None or get_worker_info():
            return
        if (run := as_backed_up(tracker.run, fit, tracker.leeway.follow)) is not tracker.run:
            tracker.replace_run(run)

    def _keras_fit(self) -> keras.Fit | None:
        fit = keras.running_fit()
        return fit if fit and getattr(fit.data, "dataset", None) is self else None

    def _keras_mark(self) -> Mark | None:
        """Returns where Keras's `fit` needs this dataset now, if it is training on it."""
        if not (fit := self._keras_fit()):
            return None
        start = self._tracker.start
        epoch, step = fit.position(fit.epoch or 0, start.whole_chain.order.steps, knows_length=True)
        if not fit.steps_per_epoch and epoch == start.epoch:
            return Mark(epoch, start.step)
        return Mark(epoch, step - keras.steps_before(self._tracker.run))


def with_split(run: Run, split: Split) -> Run:
    start = run.start.on(run.start.rest.with_split(split))
    return checked(replace(run, start=start), split)


def refuse_second_split(run: Run) -> Run:
    """Raises if a framework would shard a dataset that is already split."""
    if run.start.chain.split:
        accelerate.refuse_second_split()
        keras.refuse_second_split()
    return run
