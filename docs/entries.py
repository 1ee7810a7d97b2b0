"""Writes the reference's entries from the code. `make docs` runs it, through cog.

The results are kept in the pages, so that those read well in the repository too.
"""

import inspect
import re
import textwrap
from operator import attrgetter

import click
import cog
from griffe import Docstring, DocstringSectionKind

import lancefeed
from lancefeed._cli import main


def entry(name: str) -> None:
    """Writes a call's signature, description, example and arguments."""
    call = attrgetter(name)(lancefeed)
    sections = Docstring(inspect.getdoc(call)).parse("google", warnings=False)
    by_kind = {each.kind: each.value for each in sections}
    cog.outl(f"```text\n{_signature(name, call)}\n```\n\n{by_kind[DocstringSectionKind.text]}\n")
    if example := by_kind.get(DocstringSectionKind.admonition):
        cog.outl(f"```pycon\n{example.description}\n```\n")
    if arguments := by_kind.get(DocstringSectionKind.parameters):
        _table("Argument", {each.name: each.description for each in arguments})
    if returned := by_kind.get(DocstringSectionKind.returns):
        cog.outl(f"**Returns:** {' '.join(each.description for each in returned)}\n")


def command(name: str) -> None:
    """Writes a command's usage, description and flags."""
    own = main.commands[name]
    context = click.Context(own, info_name=f"lancefeed {name}")
    usage = " ".join([context.info_name, *own.collect_usage_pieces(context)])
    cog.outl(f"```text\n{usage}\n```\n\n{inspect.cleandoc(own.help)}\n")
    flags = [each.get_help_record(context) for each in own.params if isinstance(each, click.Option)]
    _table("Flag", {flag.removesuffix(" RANGE"): _without_brackets(text) for flag, text in flags})


def _signature(name: str, call: object) -> str:
    written = name.rpartition(".")[2] if "." in name else f"lancefeed.{name}"
    if isinstance(call, property) or name == "LanceDataset":
        return written
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(call).parameters.values()
        if each.name != "self"
    ]
    return textwrap.fill(f"{written}{inspect.Signature(parameters)}", 80, subsequent_indent="    ")


def _without_brackets(help_text: str) -> str:
    """Keeps only the default of what click adds to a flag's help."""
    text, _, added = help_text.partition("  [")
    default = re.search(r"default: ([^;\]]+)", added)
    return f"{text} The default is `{default[1]}`." if default else text


def _table(heading: str, meanings: dict[str, str]) -> None:
    cog.outl(f"| {heading} | Meaning |\n|---|---|")
    for name, meaning in meanings.items():
        cog.outl(f"| `{name.replace('|', ' or ')}` | {' '.join(meaning.split())} |")
    cog.outl()
