import subprocess
import sys

import pytest

from support.processes import REPOSITORY


def test_the_stubs_are_up_to_date(tmp_path):
    if sys.version_info >= (3, 13):
        pytest.skip("the pinned generator has no wheel for this Python")
    command = ["make", "-o", ".venv-stubs/.ready", "stubs", f"STUBS_OUT={tmp_path}"]
    subprocess.run(command, cwd=REPOSITORY, check=True, capture_output=True)
    fresh = {path.name: path.read_text() for path in tmp_path.rglob("*_pb2*")}
    kept = (REPOSITORY / "protos/lancefeed_wire/v1").glob("*_pb2*")
    assert {path.name: path.read_text() for path in kept} == fresh, "run `make stubs`"
