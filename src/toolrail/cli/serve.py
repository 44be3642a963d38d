"""`toolrail serve` and `toolrail tokens`."""

import contextlib
import enum
import getpass
import importlib.util
import logging
import os
import shlex
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolrail.cli.targets import Db
from toolrail.cli.terminal import plain
from toolrail.cli.times import stamp
from toolrail.errors import SetupError, missing_extra
from toolrail.loading import load_agent
from toolrail.server.tokens import DEFAULT_FILE, Tokens

if TYPE_CHECKING:
    from toolrail import Agent

commands = typer.Typer()
token_commands = typer.Typer(help="Add, list and revoke the service's tokens.", no_args_is_help=True)
commands.add_typer(token_commands, name="tokens")

TokenFile = Annotated[
    Path, typer.Option("--tokens", envvar="TOOLRAIL_TOKENS", help="The file with the tokens' hashes.")
]
Name = Annotated[str, typer.Argument(help="Whose it is. A reviewer's name goes into the audit log.")]


class Role(enum.StrEnum):
    reviewer = "reviewer"
    application = "application"
    auditor = "auditor"


@commands.command()
def serve(
    apps: Annotated[list[str], typer.Argument(metavar="APP...", help="Agents, such as app.py:agent.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    db: Db = None,
    tokens: TokenFile = Path(DEFAULT_FILE),
    chat_as: Annotated[
        str | None, typer.Option(metavar="USER", help="Let reviewers use the chat page as this user.")
    ] = None,
    oidc: Annotated[
        str | None,
        typer.Option(metavar="ISSUER", help="Let staff sign in through this OpenID Connect provider."),
    ] = None,
    max_runs: Annotated[int, typer.Option(min=1, help="Runs at once; more are refused.")] = 1000,
    max_body: Annotated[int, typer.Option(min=1, help="Bytes in a request's body.")] = 1024 * 1024,
    temporal: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Hand runs to workers, through this Temporal server."),
    ] = None,
    temporal_namespace: Annotated[str | None, typer.Option(help="The workers' namespace.")] = None,
) -> None:
    """Serve agents over HTTP, with a console for reviewers."""
    serve_agents(
        [load_agent(app, db) for app in apps],
        port=port,
        host=host,
        tokens_file=tokens,
        chat_as=chat_as,
        oidc=oidc,
        max_runs=max_runs,
        max_body=max_body,
        temporal=temporal,
        temporal_namespace=temporal_namespace,
    )


def serve_agents(
    agents: Iterable["Agent"],
    *,
    port: int,
    tokens_file: str | os.PathLike[str],
    host: str = "127.0.0.1",
    **options: Any,
) -> None:
    """Blocks until SIGTERM or Ctrl-C. `options` are those of `create_app`."""
    if not all(
        map(
            importlib.util.find_spec,
            ("ag_ui", "authlib", "fastapi", "jinja2", "prometheus_client", "uvicorn"),
        )
    ):
        raise missing_extra("server", "The HTTP service")
    from toolrail.server import create_app, process

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    tokens = Tokens(tokens_file)
    tokens.holders()  # a damaged file is refused now, not at the first request
    if not os.environ.get("TOOLRAIL_KEY", "").strip():
        typer.echo(
            "Warning: TOOLRAIL_KEY is not set, so personal values are stored unencrypted. "
            "See `toolrail keys --help`.",
            err=True,
        )
    process.run(create_app(agents, tokens=tokens, **options), host, port, partial(_announce, tokens))


@token_commands.command()
def add(
    name: Name,
    role: Annotated[
        Role, typer.Option(help="Reviewers decide; applications send messages; auditors read figures.")
    ],
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="NAME", help="Only this agent. Repeat it for several."),
    ] = None,
    expires: Annotated[
        str | None, typer.Option(help="After this long, or at this time: 90d, 2031-03-01.")
    ] = None,
    sso: Annotated[
        bool, typer.Option("--sso", help="NAME is an email address that signs in through serve --oidc.")
    ] = False,
    tokens: TokenFile = Path(DEFAULT_FILE),
) -> None:
    """Make a token, and print it this once."""
    token = Tokens(tokens).add(name, role.value, agents=agents or None, expires=expires, sso=sso)
    typer.echo(f"{plain(name)} can now use single sign-on." if sso else token)


@token_commands.command("list")
def list_tokens(tokens: TokenFile = Path(DEFAULT_FILE)) -> None:
    """Show who has a token, and its limits."""
    store = Tokens(tokens)
    for grant in store.grants():
        parts = [f"{grant.role:<12} {grant.name}"]
        if grant.sso:
            parts.append("single sign-on")
        if grant.agents:
            parts.append(f"only {', '.join(grant.agents)}")
        if grant.expires:
            parts.append(f"{'expired' if grant.has_expired else 'expires'} {stamp(grant.expires)} UTC")
        typer.echo(plain("; ".join(parts)))
    if not store.grants():
        typer.echo(f"There are no tokens in {store.path}.", err=True)


@token_commands.command()
def revoke(name: Name, tokens: TokenFile = Path(DEFAULT_FILE)) -> None:
    """End a token and its console sessions, also in a running service."""
    Tokens(tokens).revoke(name)
    typer.echo(f"Revoked the token of {plain(name)}.")


def _announce(tokens: Tokens, address: str) -> None:
    typer.echo(f"Serving at {address}")
    # Once all tokens are revoked, a restart must not make new ones.
    if tokens.path.exists() and tokens.path.stat().st_size:
        file = shlex.quote(str(tokens.path))
        typer.echo(f"For a new token: toolrail tokens add NAME --role reviewer --tokens {file}")
        return
    name = _login_name()
    reviewer, application = tokens.add(name, "reviewer"), tokens.add("first-application", "application")
    # Browsers keep a fragment to themselves, so the token reaches no proxy's log.
    secrets = (
        f"Sign in to the console as {name}:\n  {address}/sign-in#{reviewer}\n"
        f"Application token, for the API and the chat page:\n  {application}\n"
    )
    if sys.stdout.isatty():
        typer.echo(f"\n{secrets}\nThey are shown only this once; {tokens.path} holds their hashes.")
        return
    # Whatever is not a terminal may be a log, which others read and which is kept.
    private = _save_privately(secrets, tokens.path)
    typer.echo(f"The first tokens are in {private}. Delete it once you have them.")


def _save_privately(secrets: str, beside: Path) -> str:
    """Writes a new file that only its owner can read, and returns its path."""
    try:
        descriptor, path = tempfile.mkstemp(".txt", f"{beside.stem}-first-", beside.parent)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(secrets)
    except OSError as error:
        raise SetupError(
            f"The first tokens cannot be saved: {error}. Make others with `toolrail tokens add`."
        ) from None
    return path


def _login_name() -> str:
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "reviewer"
