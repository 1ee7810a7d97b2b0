"""What the names of folders say of the files in them: splits, classes and partitions."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from urllib.parse import unquote

from lancefeed_core.messages import quoted
from lancefeed_server.writing.importing.streams import File

_WORDS = {"train": "train training", "validation": "validation valid val dev"}
_WORDS |= {"test": "test testing eval evaluation"}
_SPLITS = {word: split for split, words in _WORDS.items() for word in words.split()}
_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def root_of(bases: Sequence[str]) -> str:
    """Returns the folder that they have in common."""
    return "/".join(posixpath.commonprefix([base.split("/") for base in bases]))


def placed(file: File, root: str) -> File:
    """Folders named `column=value` count under the root, and as far above it as they go on."""
    relative = file.location.removeprefix(root).lstrip("/")
    above = [*takewhile(lambda part: "=" in part, reversed(root.split("/")))][::-1]
    pairs = (folder.partition("=") for folder in [*above, *relative.split("/")[:-1]])
    partitions = {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, is_pair, value in pairs
        if name and is_pair
    }
    return replace(file, relative=relative, partitions=tuple(partitions.items()))


def folders_of(file: File) -> list[str]:
    return file.relative.split("/")[:-1]


def splits_of(
    files: Sequence[File], is_media: bool, class_level: int | None = None
) -> dict[str, list[File]]:
    """Groups the files by split, if each one's name or folder tells one as Hugging Face reads
    them."""
    folders = [[name for at, name in enumerate(folders_of(f)) if at != class_level] for f in files]
    by_folder = [split_in(own, is_media) for own in folders]
    if is_media and not all(by_folder):  # LibriSpeech has train-clean-100 beside dev-clean.
        loosely = [split_in(own, False) for own in folders]
        by_folder = loosely if all(loosely) and len({*loosely}) > 1 else by_folder
    by_name = [split_in(file.relative.split("/")[-1:], False) for file in files]
    shards = [(m := _SHARD.match(posixpath.basename(f.relative))) and m[1] for f in files]
    if all(shards) and any(by_name):
        by_name = [_SPLITS.get(each or "", each) for each in shards]
    for names, is_telling in [(by_folder, True), (by_name, not is_media)]:
        if all(names):
            found = defaultdict(list)
            for name, file in zip(names, files, strict=True):
                found[str(name)].append(file)
            return dict(found)
        if is_telling and len({*names} - {None}) > 1:
            raise ValueError(
                f"the sources hold the splits {' and '.join(sorted(filter(None, {*names})))}, and "
                f"{quoted(files[names.index(None)].location)} is in none of them: import it apart"
            )
    return {}


def split_in(parts: Iterable[str], is_whole: bool) -> str | None:
    """Finds the split that these names tell.

    With `is_whole`, it is not "train_station", which is a class.
    """
    for part in (each.lower() for each in parts if "=" not in each):
        words = re.split(r"[-._ \d]+", part.removesuffix("set"))
        found = {_SPLITS[word] for word in words if word in _SPLITS}
        others = {*words} - {*_SPLITS, "", "data", "images", "seg", "split"}
        if len(found) == 1 and not (is_whole and others):
            return found.pop()
    return None
