"""`toolrail telegram`."""

import os
import re
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.targets import App, Db
from toolrail.cli.terminal import remark
from toolrail.errors import SetupError
from toolrail.loading import load_agent
from toolrail.options import check_name

if TYPE_CHECKING:
    from toolrail import Agent
    from toolrail.channels.telegram.api import Api
    from toolrail.channels.telegram.bot import Audience

commands = typer.Typer()


@commands.command()
def telegram(
    app: App,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Serve this Telegram user. Repeat it for more.")
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Serve everyone, at your cost.")] = False,
    reviewer: Annotated[
        list[str] | None,
        typer.Option(metavar="ID[=NAME]", help="This Telegram user decides approvals. Repeat it for more."),
    ] = None,
    api_url: Annotated[str, typer.Option(help="The Bot API's address.")] = "https://api.telegram.org",
    db: Db = None,
) -> None:
    """Serve an agent as a Telegram bot, with the token in TELEGRAM_BOT_TOKEN.

    The bot tells anyone who sends it /start their id, unless it serves them already.
    """
    import asyncio
    import logging

    from toolrail.channels.telegram.api import Api
    from toolrail.channels.telegram.bot import Audience
    from toolrail.internals import settings_of

    if public and user:
        raise SetupError("--public serves everyone, so --user would do nothing. Give one of the two.")
    users = {_id("--user", text) for text in user or ()}
    audience = Audience(users, public, dict(map(_reviewer, reviewer or ())))
    api = Api(os.environ.get("TELEGRAM_BOT_TOKEN", "").strip(), api_url)
    agent = load_agent(app, db)
    if not public and not users:
        remark("Nobody is served yet. Send the bot /start to learn your id, and restart it with --user ID.")
    if public and settings_of(agent).limits.usd_per_day is None:
        raise SetupError(
            "With --public, anyone can spend your money. Give the agent Limits(usd_per_day=...)."
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_serve(agent, api, audience))


def _id(option: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise SetupError(
            f"{option} takes a numeric Telegram id, not {text!r}; a @name can pass to someone else. "
            "The bot tells a stranger their id when they send /start."
        )
    return int(text)


def _reviewer(text: str) -> tuple[int, str]:
    id, named, name = text.partition("=")
    if named:
        check_name("--reviewer's NAME", name)
    return _id("--reviewer", id), name or f"telegram:{id}"


async def _serve(agent: "Agent", api: "Api", audience: "Audience") -> None:
    import asyncio
    import importlib
    import signal

    from toolrail.channels.telegram.bot import Bot

    async with agent, api.connected():
        importlib.import_module("anthropic")  # it takes seconds, which the first customer should not wait
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        remark(f"Serving {agent.name} as @{api.bot.username}.")
        await Bot(agent, api, audience).serve(stop)
