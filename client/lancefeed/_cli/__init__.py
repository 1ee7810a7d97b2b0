"""The `lancefeed` command."""

from typing import Any

import click

from lancefeed._cli import add, bench, describe, head, import_, ls, serve
from lancefeed_wire.protocol import __version__


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.Exit, click.Abort):
            raise
        except (OSError, ValueError, ImportError, RuntimeError) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Group,
    commands=[
        import_.import_,
        add.add,
        serve.serve,
        ls.ls,
        describe.describe,
        head.head,
        bench.bench,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="lancefeed %(version)s")
def main() -> None:
    """Feed Lance datasets to training jobs over gRPC."""
