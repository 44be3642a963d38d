"""`toolrail mcp`."""

import os
import sys
from typing import Annotated, TextIO

import typer

from toolrail.cli.targets import App, Db
from toolrail.errors import SetupError, missing_extra
from toolrail.loading import load_agent

commands = typer.Typer()

DEFAULT_PORT = 8765


@commands.command()
def mcp(
    app: App,
    user: Annotated[str | None, typer.Option(help="The user that the client acts for.")] = None,
    http: Annotated[
        bool, typer.Option("--http", help="Serve on 127.0.0.1, with the token in TOOLRAIL_MCP_TOKEN.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"For --http; by default {DEFAULT_PORT}.")
    ] = None,
    db: Db = None,
) -> None:
    """Serve an agent's tools to an MCP client, over stdio or HTTP, with all its guards in force."""
    import asyncio
    import importlib.util
    import secrets
    from functools import partial

    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "The MCP server")
    if port is not None and not http:
        raise SetupError("--port is for HTTP. Add --http, or leave it out to use stdio.")
    wire = None if http else _claim_stdout()

    from toolrail.mcp import listening
    from toolrail.mcp.server import ToolServer

    tools = ToolServer(load_agent(app, db), user)
    if wire:
        return asyncio.run(listening.serve(tools, partial(listening.over_stdio, tools, wire)))

    given = os.environ.get("TOOLRAIL_MCP_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(32)
    application = listening.http_app(tools, token)
    listener = listening.listen(DEFAULT_PORT if port is None else port)

    async def over_http() -> None:
        typer.echo("Serving MCP at http://{}:{}/mcp".format(*listener.getsockname()), err=True)
        if not given:
            typer.echo(f"TOOLRAIL_MCP_TOKEN is not set. The token until this stops: {token}", err=True)
        await listening.over_http(application, listener)

    return asyncio.run(listening.serve(tools, over_http))


def _claim_stdout() -> TextIO:
    """Keeps it for the protocol. Whatever the app or its child processes print goes to stderr from now on."""
    wire = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return wire
