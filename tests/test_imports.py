"""What each folder may import, and that imports flow one way, between files and between folders."""

import ast
import graphlib
from collections import defaultdict
from functools import cache

import pytest

from support.processes import REPOSITORY

FILES = {
    ".".join(file.relative_to(REPOSITORY / top).with_suffix("").parts): file
    for top in ["protos", "core", "server", "client"]
    for file in (REPOSITORY / top).rglob("*.py")
}
FRAMEWORKS = {"tensorflow", "keras", "torch", "jax"}
IMPURE = {*FRAMEWORKS, "lance", "grpc", "os", "socket", "threading"}
# In each list, a name may import only those before it.
ROOMS = {
    "": "lancefeed_wire lancefeed_core lancefeed_server lancefeed",
    "lancefeed_core.": "order planning query",
    "lancefeed_server.": (
        "request storage sql cache functions decoders rows delivery serving writing"
    ),
    "lancefeed_server.writing.": "runners lock commits importing columns",
    "lancefeed.": "_reader _chain _position _adapters _integrations _calls _dataset _feed _cli",
}
# The first rule that fits a module names what it must not import.
BANS = {
    "lancefeed_wire": {*FRAMEWORKS, "lance"},
    "lancefeed_core": IMPURE,
    "lancefeed_server.storage": FRAMEWORKS,
    "lancefeed_server.writing": {
        *FRAMEWORKS,
        "lancefeed_server.rows",
        "lancefeed_server.delivery",
    },
    "lancefeed_server": {*FRAMEWORKS, "lance", "lancefeed_server.writing"},
    "lancefeed._adapters.tensorflow": {"torch", "jax", "lance", "lancefeed_server"},
    "lancefeed._adapters.torch": {*FRAMEWORKS - {"torch"}, "lance", "lancefeed_server"},
    "lancefeed._adapters.jax": {*FRAMEWORKS - {"jax"}, "lance", "lancefeed_server"},
    "lancefeed._integrations.torch": {*FRAMEWORKS - {"torch"}, "lance", "lancefeed_server"},
    "lancefeed._integrations.transformers": {*FRAMEWORKS - {"torch"}, "lance", "lancefeed_server"},
    "lancefeed._integrations.keras.callback": {*FRAMEWORKS - {"keras"}, "lance"},
    "lancefeed._integrations.jax": {*FRAMEWORKS - {"jax"}, "lance", "lancefeed_server"},
    "lancefeed._dataset": {"torch", "jax", "lance", "lancefeed_server"},
    "lancefeed._reader": {*FRAMEWORKS, "lance"},
    "lancefeed": {*FRAMEWORKS, "lance", "grpc"},
}


def is_within(name, package):
    return f"{name}.".startswith(f"{package}.")


def imported_by(source):
    """Those in functions and under TYPE_CHECKING too, and our modules' names in strings."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and node.value in FILES:
            yield node.value
        elif isinstance(node, ast.Name):
            assert node.id != "__package__", "a module is named in full, so that this sees it"


@cache
def imports():
    return {module: set(imported_by(file.read_text())) for module, file in FILES.items()}


def circle_in(graph):
    """Between the files and folders of any one folder."""
    between = defaultdict(set)
    for module, names in graph.items():
        for name in names:
            own, other = module.split("."), name.split(".")
            depth = next((at for at, part in enumerate(own) if [part] != other[at : at + 1]), 0)
            between[".".join(own[: depth + 1])].add(".".join(other[: depth + 1]))
    try:
        graphlib.TopologicalSorter({key: to - {key} for key, to in between.items()}).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


def test_no_folder_imports_what_it_must_not():
    breaches = [
        (module, name)
        for module, names in imports().items()
        for ban in next(bans for place, bans in BANS.items() if is_within(module, place))
        for name in names
        if is_within(name, ban)
    ]
    assert breaches == []


@pytest.mark.parametrize("parent", ROOMS)
def test_each_room_imports_only_those_before_it(parent):
    rooms = [parent + room for room in ROOMS[parent].split()]
    for place, room in enumerate(rooms):
        own = [module for module in FILES if is_within(module, room)]
        later = [
            (module, name)
            for module in own
            for name in imports()[module]
            if any(is_within(name, other) for other in rooms[place + 1 :])
        ]
        assert own and later == []


def test_no_import_is_part_of_a_circle():
    assert circle_in(imports()) is None


@pytest.mark.parametrize(
    "source",
    [
        "if TYPE_CHECKING:\n    from lancefeed._feed import Feed",
        "importlib.import_module('lancefeed._feed')",
        "from lancefeed._cli.flags import POSITIVE",  # which makes one only between the folders
    ],
)
def test_a_hidden_circle_would_be_seen(source):
    assert circle_in(imports() | {"lancefeed._adapters.extra": set(imported_by(source))})
