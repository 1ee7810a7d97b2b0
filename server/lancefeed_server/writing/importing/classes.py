"""Which level of folders names the classes of media files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from lancefeed_core.messages import quoted
from lancefeed_server.writing.importing.layout import folders_of, split_in
from lancefeed_server.writing.importing.streams import File

# A folder of this name holds one kind of file, and says nothing of what is in them.
_KINDS = re.compile(r"(?i)(jpeg)?images?|imgs?|masks?|annotations?|labels?|audio|clips|wavs|videos")


@dataclass(frozen=True)
class Folders:
    """What lies under the sources, by paths from their common folder."""

    groups: Sequence[Sequence[File]]  # the media of each split
    empty: Sequence[str]  # Such a folder is a class too, so that the others keep their numbers.
    other_files: Sequence[File]

    def labelled(self, level: int | None) -> tuple[list[File], list[str]]:
        """Gives the media with their classes, and all the classes."""
        media = [file for group in self.groups for file in group]
        if level is None:
            return media, []
        names = [_names_at(level, map(folders_of, group)) for group in self.groups]
        # A split whose files all lie in one folder, such as test/images, may have no classes.
        classes = set[str]().union(*(own for own in names if len(own) > 1)) or set[str]().union(
            *names
        )
        classes |= _names_at(level, (folder.split("/") for folder in self.empty))

        def label_of(file: File) -> str | None:
            return next((name for name in folders_of(file)[level:][:1] if name in classes), None)

        return [replace(file, label=label_of(file)) for file in media], sorted(classes)

    def level(self, known: Sequence[str] | None) -> int | None:
        """Finds the level of folders at which the media differ.

        `known` are the classes of a table that is there.
        """
        paths = [folders_of(file) for group in self.groups for file in group]
        levels = {level: _names_at(level, paths) for level in range(max(map(len, paths)))}
        levels = {at: names for at, names in levels.items() if not self._is_of_splits(at)}
        if known is not None:
            return _level_of_known(levels, known)
        differing = self._differing(levels, self.groups) or self._differing(
            levels, [list(chain(*self.groups))]
        )
        if not differing:
            return None
        shown = [f"{at + 1} ({', '.join(sorted(levels[at])[:3])})" for at in differing]
        if differing[1:]:
            raise ValueError(
                f"the classes may be the folders at level {' or '.join(shown)}: say which with "
                "--labels N, or pass --labels none"
            )
        if odd := self._odd_folder(differing[0], levels[differing[0]]):
            raise ValueError(
                f"the folders at level {shown[0]} may not be classes, since {quoted(odd)} is among "
                f"them: pass --labels {differing[0] + 1} or --labels none, or import one of them"
            )
        return differing[0]

    def _is_of_splits(self, level: int) -> bool:
        if len(self.groups) == 1:
            names = _names_at(level, map(folders_of, self.groups[0]))
            return all(split_in([name], is_whole=True) for name in names)
        names = {n for group in self.groups for n in _names_at(level, map(folders_of, group))}
        return all(split_in([name], is_whole=False) for name in names)

    def _differing(self, levels: Iterable[int], groups: Sequence[Sequence[File]]) -> list[int]:
        def differs(level: int, group: Sequence[File]) -> bool:
            paths = {tuple(folders_of(file)[: level + 1]) for file in group}
            above = {path[:level] for path in paths if len(path) > level}
            empty = (path for each in self.empty if tuple((path := each.split("/"))[:-1]) in above)
            return len(_names_at(level, [*paths, *empty])) > 1

        return [level for level in levels if any(differs(level, group) for group in groups)]

    def _odd_folder(self, level: int, names: set[str]) -> str | None:
        """Finds a folder beside the supposed classes that is named for a kind of file, or has no
        media."""
        if len(self.groups) > 1:
            own = (_names_at(level, map(folders_of, group)) for group in self.groups)
            names = set[str]().union(*(each for each in own if len(each) > 1)) or names
        parents = defaultdict(set)
        for path in (folders_of(file) for group in self.groups for file in group):
            parents[tuple(path[:level])].update(path[level:][:1])
        others = (path for file in self.other_files if len(path := folders_of(file)) > level)
        bare = {
            p[level] for p in others if p[level] not in parents.get(tuple(p[:level]), {p[level]})
        }
        return min({*filter(_KINDS.fullmatch, names), *bare}, default=None)


def _names_at(level: int, paths: Iterable[Sequence[str]]) -> set[str]:
    return {path[level] for path in paths if len(path) > level}


def _level_of_known(levels: dict[int, set[str]], known: Sequence[str]) -> int | None:
    """Finds the level of folders that has the table's classes.

    The table's classes tell, also where one night's files are all of one.
    """
    if not (known and levels):
        return None
    fitting = [level for level, names in levels.items() if names & {*known}]
    if fitting[1:]:
        raise ValueError(
            "several levels of folders have the table's classes: name one with --labels N"
        )
    return fitting[0] if fitting else max(levels)
