"""The command line. A command imports what it needs when it runs, so that `--help` stays quick."""

import typer

from toolrail.cli import checks, mcp, recordings, serve, testing, worker
from toolrail.cli.terminal import plain
from toolrail.errors import ToolrailError

app = typer.Typer(
    help="Run, review and test agents that use tools with Claude.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (testing, recordings, checks, mcp, serve, worker):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app()
    except ToolrailError as error:
        typer.echo(f"Error: {plain(str(error))}", err=True)
        raise SystemExit(2) from None
