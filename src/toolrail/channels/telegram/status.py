"""Shows a customer that the bot is at work."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

import telegram

from toolrail import events
from toolrail.channels.telegram import markup
from toolrail.channels.telegram.api import Api, if_possible
from toolrail.config.settings import OnEvent

TYPING_SECONDS = 4.0
"""Telegram shows the sign for five."""


@contextlib.asynccontextmanager
async def at_work(api: Api, chat: int) -> AsyncIterator[OnEvent]:
    """Keeps the typing sign on, and yields an `on_event` that shows a slow tool's status until the end."""
    lines: asyncio.Queue[str | None] = asyncio.Queue()

    def on_event(event: events.Event) -> None:
        if isinstance(event, events.CallSlow):
            lines.put_nowait(event.text)

    typing = asyncio.create_task(_keep_typing(api, chat))
    showing = asyncio.create_task(_show(api, chat, lines))
    try:
        yield on_event
    finally:
        typing.cancel()
        lines.put_nowait(None)
        await showing


async def _keep_typing(api: Api, chat: int) -> None:
    while True:
        await if_possible(api.call(chat, partial(api.bot.send_chat_action, chat, "typing")))
        await asyncio.sleep(TYPING_SECONDS)


async def _show(api: Api, chat: int, lines: asyncio.Queue[str | None]) -> None:
    """Shows each line in the place of the one before, and then takes the message away."""
    shown: telegram.Message | None = None
    while (line := await lines.get()) is not None:
        for piece in markup.from_plain(line)[:1]:
            if shown is None:
                shown = await if_possible(api.send(chat, piece))
            else:
                await if_possible(api.call(chat, partial(shown.edit_text, piece.text)))
    if shown:
        await if_possible(api.call(chat, shown.delete))
