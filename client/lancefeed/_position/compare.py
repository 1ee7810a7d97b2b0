"""How a state differs from the one that a chain would give."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lancefeed._chain.identity import files_id
from lancefeed._chain.mixture import Blend
from lancefeed._chain.source import Name
from lancefeed._chain.table import Table
from lancefeed._position.saved import SavedSource
from lancefeed._position.state import State
from lancefeed_core.order.kinds import stage_to_dict
from lancefeed_core.order.stage import Stage
from lancefeed_core.query.join import Pin, joins_in

BATCH_SIZE = "batch size"
_SETTINGS = {"seed": "seed", "reshuffle": "reshuffle_each_iteration", "exact": "shuffle's exact"}
_SETTINGS |= {"shuffled_by": "seed", "spread": "spread", "rows": BATCH_SIZE}
_SETTINGS |= {"remainder": "batch remainder (0 keep, 1 drop, 2 pad, 3 copy)"}


@dataclass(frozen=True)
class Difference:
    what: str
    reason: str
    may_change: bool = False
    may_follow: bool = False

    def __str__(self) -> str:
        return f"another {self.what}: {self.reason}"


class Mismatch(ValueError):
    def __init__(self, difference: Difference) -> None:
        remedy = "Resume with what it had, or start a new run"
        if difference.may_change:
            remedy = "To go on with that change, pass allow_changes=True"
        elif difference.may_follow:
            remedy = f"To go on with the rows that are left, pass follow=True. {remedy}"
        super().__init__(f"the state is from {difference}. {remedy}")
        self.difference = difference

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


def allowed(differences: Iterable[Difference], allow_changes: bool = False) -> list[Difference]:
    """Raises at the first one that is not."""
    found = []
    for difference in differences:
        if not (allow_changes and difference.may_change):
            raise Mismatch(difference)
        found.append(difference)
    return found


def first_difference(theirs: State, own: State) -> Difference:
    """Names how two states of different chains differ."""

    def differences() -> Iterator[Difference]:
        yield from in_value("number of sources", len(theirs.sources), len(own.sources))
        for pair in zip(theirs.sources, own.sources, strict=True):
            yield from in_rows(*pair)
            yield from in_calls(*pair)
            yield from in_value("version", pair[0].version, pair[1].version)
            yield from in_data(*pair)
            yield from in_value("version of a joined table", pair[0].joined, pair[1].joined)
        if theirs.blend and own.blend:
            yield from in_blend(theirs.blend, own.blend)
        yield from in_stages(theirs.stages, own.stages)

    return next(differences(), Difference("chain of calls", "their fingerprints differ"))


def in_value(what: str, saved: Any, own: Any, may_change: bool = False) -> Iterator[Difference]:
    if saved != own:
        yield Difference(what, f"{saved!r:.300} there, {own!r:.300} here", may_change)


def at_saved_version(table: Table, version: int, branch: str, joined: Sequence[Pin] = ()) -> Table:
    """Raises if the program has asked for another."""
    if table.asked_version is not None:
        allowed(in_value("version", version, table.asked_version))
    for join, pin in zip(joins_in(table.clauses), table.pins_among(joined), strict=True):
        if join.is_version_asked:
            allowed(in_value(f"version of {pin.dataset!r}", pin.version, join.pin.version))
    try:
        return table.at_version(version, branch, joined)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"the state's snapshot was cleaned up, or the dataset re-created: {error}"
        ) from None


def in_rows(saved: SavedSource, own: SavedSource) -> Iterator[Difference]:
    """Yields the differences that a run may have if it follows its table."""
    yield from (replace(d, may_follow=True) for d in in_value("filter", saved.filters, own.filters))
    yield from in_value("definition of a column", saved.details, own.details)
    if saved.context != own.context:
        yield Difference(
            "chain of calls",
            "with_context() stands elsewhere among its filters, or with_history() does",
        )


def in_calls(saved: SavedSource, own: SavedSource) -> Iterator[Difference]:
    """Yields the differences in the calls.

    These and those of `in_rows` are known without a call to a worker.
    """
    for kind, what in (("random_split", "random_split()"), ("pack", "pack()")):
        were, are = (
            [each for each in source.filters if len(each) > 2 and each[0] == kind]
            for source in (saved, own)
        )
        yield from in_value(what, were, are)
    yield from in_stages(saved.stages, own.stages)
    for name, version in own.transforms.items():
        what = f"version of transform {name!r}"
        yield from in_value(what, saved.transforms.get(name, version), version)
        calls = ([given for n, given in each.arguments if n == name] for each in (saved, own))
        for was, now in zip(*calls, strict=False):
            for key in sorted({*was, *now}):
                what = f"argument {key} of {name!r}"
                yield from in_value(what, was.get(key), now.get(key), may_change=True)


def in_data(saved: SavedSource, own: SavedSource) -> Iterator[Difference]:
    """Yields the differences in the data of one version."""
    has_same_files = files_id(saved.snapshot) == files_id(own.snapshot)
    if not has_same_files or saved.identity not in ("", own.identity):
        yield Difference(
            "snapshot",
            f"version {saved.version} now holds other data, so this is a different dataset or "
            "branch, or it was re-created",
        )
    yield from in_value("number of matching rows", saved.rows, own.rows)


def in_stages(saved: Sequence[Stage], own: Sequence[Stage]) -> Iterator[Difference]:
    """Yields the differences between two lists of stages.

    A shuffle's window is not among them, since a chain takes the state's.
    """
    kinds = [[type(stage).__name__.lower() for stage in stages] for stages in (saved, own)]
    yield from in_value("chain of calls", kinds[0], kinds[1])
    for was, now in zip(saved, own, strict=True):
        ((kind, ours),), (theirs,) = stage_to_dict(now).items(), stage_to_dict(was).values()
        call = "take, skip or shard" if kind == "slice" else kind
        for key in (each for each in ours | theirs if each != "window_rows"):
            what = _SETTINGS.get(key, f"{call} {key}")
            yield from in_value(what, theirs.get(key, 0), ours.get(key, 0), what == BATCH_SIZE)


def in_names(saved: list[Name], own: list[Name]) -> Iterator[Difference]:
    yield from in_value("number of mixed sources", len(saved), len(own), may_change=True)
    if isinstance(saved[0], str) and isinstance(own[0], str):
        yield from in_value("list of sources", saved, own, may_change=True)


def in_blend(saved: Blend, own: Blend) -> Iterator[Difference]:
    def changed(what: str, was: str, now: str) -> Difference:
        return Difference(what, f"{was:.300} there, {now:.300} here", may_change=True)

    yield from in_value("seed of the mix", saved.seed, own.seed)
    if saved.whole_weights != own.whole_weights:
        total = sum(saved.weights) if saved.is_whole else 1
        shown = [weight / total for weight in saved.weights]
        yield changed("set of weights", _listed(shown), _listed(own.weights))
    if saved.whole_schedule != own.whole_schedule:
        was, now = (
            ", ".join(f"{rows}: {_listed(weights)}" for rows, weights in blend.schedule)
            for blend in (saved, own)
        )
        yield changed("schedule", f"{{{was}}}", f"{{{now}}}")


def _listed(weights: Sequence[float]) -> str:
    return f"[{', '.join(f'{weight:.6g}' for weight in weights)}]"
