"""What each folder may import."""

import ast

import pytest

from support.processes import REPOSITORY

FRAMEWORKS = {"tensorflow", "keras", "torch", "jax"}
SERVER = ["storage", "query", "transforms", "serving"]  # each may use those before it
# The first rule whose path fits a file names what that file must not import.
RULES = {
    "protos": {*FRAMEWORKS, "lance", "lancefeed", "lancefeed_core", "lancefeed_server"},
    "core": {
        *FRAMEWORKS,
        *("lance", "grpc", "os", "socket", "threading", "lancefeed", "lancefeed_server"),
    },
    **{
        f"server/lancefeed_server/{folder}": {
            *FRAMEWORKS,
            "lancefeed",
            *(f"lancefeed_server.{later}" for later in SERVER[index + 1 :]),
        }
        for index, folder in enumerate(SERVER)
    },
    "server": {*FRAMEWORKS, "lancefeed"},
    "client/lancefeed/_tensorflow": {"torch", "jax", "lance", "lancefeed_server"},
    "client/lancefeed/_torch.py": {*FRAMEWORKS - {"torch"}, "lance", "lancefeed_server"},
    "client/lancefeed/_jax.py": {*FRAMEWORKS - {"jax"}, "lance", "lancefeed_server"},
    "client/lancefeed/_reader": {*FRAMEWORKS, "lance", "lancefeed._chain", "lancefeed._tensorflow"},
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
