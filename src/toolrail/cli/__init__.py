"""The command line. A command imports what it needs when it runs, so that `--help` stays quick."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from toolrail.cli import (
    approvals,
    audit,
    chat,
    checks,
    deliveries,
    demo,
    handovers,
    keys,
    ledger,
    mcp,
    pauses,
    recordings,
    rules,
    running,
    serve,
    show,
    starter,
    telegram,
    testing,
    upkeep,
    worker,
)
from toolrail.cli.terminal import remark
from toolrail.cli.values import require_text
from toolrail.errors import ToolrailError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Typer would exit with 1, which here means findings
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None


app = typer.Typer(
    cls=_Commands,
    help="Run, review and test agents that use tools with Claude.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)
_EVERYDAY = (
    demo,
    starter,
    running,
    chat,
    approvals,
    handovers,
    pauses,
    deliveries,
    audit,
    show,
    ledger,
    upkeep,
    keys,
)
for module in (*_EVERYDAY, testing, recordings, rules, checks, mcp, serve, worker, telegram):
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"toolrail {version('toolrail')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an answer is not lost to the locale
    try:
        require_text(sys.argv[1:])
        app(prog_name="toolrail")
    except (ToolrailError, OSError) as error:
        remark(f"Error: {error}")
        if conversation := getattr(error, "conversation", None):
            remark(f"It happened in conversation {conversation}.", "dim")
        raise SystemExit(2) from None
