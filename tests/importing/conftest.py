import itertools

import lance
import pytest
from click.testing import CliRunner

from lancefeed._cli import main


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(here):
    def run(*arguments, fails=False):
        flags = [] if "--processes" in arguments else ["--processes", 1]
        result = CliRunner().invoke(main, ["import", *map(str, [*arguments, *flags])])
        assert result.exit_code == int(fails), result.output or result.exception
        assert isinstance(result.exception, SystemExit | None), result.exception
        return result.output

    return run


@pytest.fixture
def imported(command):
    numbers = itertools.count()

    def run(source, *flags):
        dest = f"table{next(numbers)}.lance"
        command(source, dest, *flags)
        return lance.dataset(dest).scanner(blob_handling="all_binary").to_table()

    return run


@pytest.fixture
def refusal(command, here):
    def run(*arguments):
        printed = command(arguments[0], "refused.lance", *arguments[1:], fails=True)
        assert not (here / "refused.lance/_versions").exists()
        return printed.replace(f"{here}/", "")

    return run


@pytest.fixture
def tiny_parts(monkeypatch):
    monkeypatch.setattr("lancefeed_server.writing.importing.parts._MIN_PART_BYTES", 1)
    monkeypatch.setattr("lancefeed_server.writing.importing.formats.json_text.BLOCK_BYTES", 64)
    monkeypatch.setattr("lancefeed_server.writing.importing.formats.separated_text.BLOCK_BYTES", 64)
