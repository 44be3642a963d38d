"""What the bot itself says. The application's `lines` function can reword each of these."""

from dataclasses import replace
from typing import Any

from toolrail.config.settings import Settings
from toolrail.core.state import Header
from toolrail.views.lines import Line, worded

TEXTS = {
    "telegram_start": "Hello. Write what you need. /new starts a new conversation.",
    "telegram_new": "This is a new conversation.",
    "telegram_private": "This bot is private. Its owner can let you in by your Telegram id, {id}.",
    "telegram_reviewer": "You are a reviewer. Requests for approval will appear here.",
    "telegram_unreadable": "I can read text, photos and PDF files, but not this.",
    "telegram_too_large": "That file is too large. The limit is {megabytes:g} MB.",
    "telegram_not_received": "That message could not be taken in. Please send it again, or in another form.",
    "telegram_edited": "I do not read edits. To correct something, please send a new message.",
    "telegram_confirm": "Confirm",
    "telegram_decline": "Decline",
    "telegram_noted": "Noted.",
    "telegram_not_enough": "Noted, but not enough yet. Still needed: {missing}",
    "telegram_not_yours": "This button is not for you.",
    "telegram_closed": "This request is no longer open.",
}


def say(settings: Settings, kind: str, to: Header | str, **facts: Any) -> str:
    """`to` is the conversation, or the user if there is none."""
    line = Line(kind, TEXTS[kind].format(**facts), facts)
    if isinstance(to, str):
        return worded(replace(line, user=to), settings.lines)
    return worded(line, settings.lines, to)
