"""The flags that `import` and `add` share: what is done to the rows, and where."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import reduce, wraps
from typing import Any

import click

from lancefeed._cli.flags import POSITIVE
from lancefeed_core.query.transform import Transform

_FLAGS = [
    click.option("--tokenize", metavar="COLUMN", help="Add this text's tokens and tokens_length."),
    click.option(
        "--chat",
        "chats",
        multiple=True,
        metavar="COLUMN",
        help="Add these messages' input_ids and labels.",
    ),
    click.option(
        "--tokenizer", metavar="NAME_OR_FILE", help="A Hugging Face model or tokenizer.json."
    ),
    click.option(
        "--processor", metavar="NAME", help="For --chat with images: a Hugging Face model."
    ),
    click.option(
        "--transforms",
        "modules",
        multiple=True,
        metavar="MODULE",
        help="Import this module of registered functions.",
    ),
    click.option(
        "--transform",
        "calls",
        multiple=True,
        metavar="NAME[=JSON]",
        help="Run a registered function on the rows. May be repeated.",
    ),
    click.option(
        "--on-error",
        type=click.Choice(["stop", "skip"]),
        default="stop",
        show_default=True,
        help="What to do with a record that cannot be read, or that a function fails on.",
    ),
    click.option(
        "--processes", type=POSITIVE, help="Local processes. The default is one for each core."
    ),
    click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster instead."),
]


@dataclass(frozen=True)
class RecipeFlags:
    tokenize: str | None
    chats: tuple[str, ...]
    tokenizer: str | None
    processor: str | None
    modules: tuple[str, ...]
    calls: tuple[str, ...]
    on_error: str
    processes: int | None
    ray: str | None

    def __post_init__(self) -> None:
        if self.processor and not self.chats:
            raise click.UsageError("--processor goes with --chat")
        if bool(self.tokenize or (self.chats and not self.processor)) != bool(self.tokenizer):
            raise click.UsageError(
                "--tokenize needs --tokenizer, and --chat either that or --processor"
            )
        if self.processes and self.ray:
            raise click.UsageError("give --processes or --ray, not both")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    @property
    def skips(self) -> bool:
        return self.on_error == "skip"

    def recipe(self, **more: Any) -> Any:
        # Here, since they load Lance.
        from lancefeed_server.writing.importing import text
        from lancefeed_server.writing.importing.chats.chat import Chat
        from lancefeed_server.writing.importing.recipe import Recipe

        tokenizer, chat = self.tokenizer, None
        if self.processor:
            chat = Chat.with_processor(self.chats, self.processor)
        elif tokenizer and self.chats:
            chat = Chat.with_tokenizer(self.chats, tokenizer)
        return Recipe(
            tokenize=self.tokenize,
            tokenizer=text.definition(tokenizer) if tokenizer and self.tokenize else "",
            modules=self.modules,
            transforms=tuple(Transform(*call.partition("=")[::2]) for call in self.calls),
            chat=chat,
            **more,
        )


def recipe_flags(command: Callable) -> Callable:
    """Adds the shared flags to a command, which gets them together as `flags`."""

    @wraps(command)
    def gathered(**given: Any) -> Any:
        own = {each.name: given.pop(each.name) for each in fields(RecipeFlags)}
        return command(flags=RecipeFlags(**own), **given)

    return reduce(lambda wrapped, add: add(wrapped), reversed(_FLAGS), gathered)
