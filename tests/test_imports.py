"""What each folder may import, and that no import runs in a circle."""

import ast
import graphlib

import pytest

from support.processes import REPOSITORY

FRAMEWORKS = {"tensorflow", "keras", "torch", "jax"}
SERVER = [
    "storage",
    "sql",
    "transforms",
    "rows",
    "delivery",
    "serving",
]  # each may use those before it
IMPURE = {
    *FRAMEWORKS,
    "lance",
    "grpc",
    "os",
    "socket",
    "threading",
    "lancefeed",
    "lancefeed_server",
}
# The first rule whose path fits a file names what that file must not import.
RULES = {
    "protos": {*FRAMEWORKS, "lance", "lancefeed", "lancefeed_core", "lancefeed_server"},
    "core/lancefeed_core/order": {"lancefeed_core.planning", "lancefeed_core.query", *IMPURE},
    "core": IMPURE,
    **{
        f"server/lancefeed_server/{folder}": {
            *FRAMEWORKS,
            "lancefeed",
            *(["lance"] if index else []),
            *(f"lancefeed_server.{later}" for later in SERVER[index + 1 :]),
        }
        for index, folder in enumerate(SERVER)
    },
    "server/lancefeed_server/importing": {*FRAMEWORKS, "lancefeed", "lancefeed_server.delivery"},
    "server": {*FRAMEWORKS, "lancefeed"},
    "client/lancefeed/_tensorflow": {"torch", "jax", "lance", "lancefeed_server"},
    "client/lancefeed/_torch": {*FRAMEWORKS - {"torch"}, "lance", "lancefeed_server"},
    "client/lancefeed/_jax.py": {*FRAMEWORKS - {"jax"}, "lance", "lancefeed_server"},
    "client/lancefeed/_reader": {
        *FRAMEWORKS,
        "lance",
        "lancefeed._chain.chain",
        "lancefeed._tensorflow",
    },
    "client": {*FRAMEWORKS, "lance", "grpc"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("top", ["protos", "core", "server", "client"])
def test_each_folder_keeps_to_its_imports(top):
    files = list((REPOSITORY / top).rglob("*.py"))
    breaches = []
    for file in files:
        path = file.relative_to(REPOSITORY).as_posix()
        banned = next(names for place, names in RULES.items() if path.startswith(place))
        breaches += [
            (path, name)
            for name in imported(file)
            for ban in banned
            if f"{name}.".startswith(f"{ban}.")
        ]
    assert files and breaches == []


def running_imports(node):
    """Those inside functions too, but not those that only a type checker sees."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from running_imports(child)


def test_no_import_that_runs_is_part_of_a_cycle():
    files = {
        ".".join(file.relative_to(REPOSITORY / top).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for top in ["protos", "core", "server", "client"]
        for file in (REPOSITORY / top).rglob("*.py")
    }
    graph = {
        module: {
            name if name in files else name.rpartition(".")[0]
            for name in running_imports(ast.parse(file.read_text()))
        }
        for module, file in files.items()
    }
    assert "lancefeed._chain.chain" in graph["lancefeed._feed"]
    graphlib.TopologicalSorter(graph).prepare()  # which raises, with the cycle
