"""The bot's two destinations: its customers' chats, and its reviewers'."""

import asyncio
import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from toolrail.agent import Agent
from toolrail.channels.telegram import markup, wording
from toolrail.channels.telegram.api import Api, Button
from toolrail.config.destinations import Destination, Send
from toolrail.display import plain
from toolrail.internals import settings_of, store_of
from toolrail.journal import Journal
from toolrail.records import Approval
from toolrail.views.deliveries import Delivery

USER_PREFIX = "telegram:"

_CHOICES = {
    "approval": {"approved": "Approve", "denied": "Deny"},
    "review": {"happened": "It happened", "not_happened": "It did not"},
}


class _Chats(Destination):
    """Sends to Telegram chats. It is given only the deliveries of the bot's own conversations."""

    kinds = ()

    def __init__(self, name: str, api: Api) -> None:
        self.name, self._api, self.loop = name, api, asyncio.get_running_loop()

    def _messages(
        self, chat: int, pieces: list[markup.Piece], buttons: Sequence[Button] = ()
    ) -> dict[str, Send]:
        return {
            f"{chat}/{number}": partial(self._api.send, chat, piece, buttons if number == len(pieces) else ())
            for number, piece in enumerate(pieces, 1)
        }


class Customers(_Chats):
    """Sends replies and confirmations to the chat of a conversation's user."""

    def __init__(self, name: str, api: Api, agent: Agent) -> None:
        super().__init__(name, api)
        self._agent = agent

    def parts(self, delivery: Delivery) -> Mapping[str, Send]:
        assert delivery.user is not None
        chat = int(delivery.user.removeprefix(USER_PREFIX))
        if delivery.kind == "reply":
            receipts = [it.text for it in delivery.receipts]
            said = [] if receipts == [delivery.text] else markup.from_markdown(delivery.text)
            return self._messages(chat, [*said, *markup.from_plain(plain("\n".join(receipts)))])
        header = store_of(self._agent).header(delivery.conversation, delivery.agent)
        say = partial(wording.say, settings_of(self._agent), to=header)
        buttons = [
            Button(say("telegram_confirm"), f"confirmed:{delivery.request_id}"),
            Button(say("telegram_decline"), f"declined:{delivery.request_id}"),
        ]
        return self._messages(chat, markup.from_plain(_card(delivery.text, delivery.arguments)), buttons)


class Reviewers(_Chats):
    """Sends approvals, reviews, handovers and alerts to every reviewer."""

    def __init__(self, name: str, api: Api, journal: Journal, reviewers: Collection[int]) -> None:
        super().__init__(name, api)
        self._journal, self._reviewers = journal, reviewers

    def parts(self, delivery: Delivery) -> Mapping[str, Send]:
        if delivery.request_id is None:
            text, buttons = plain(delivery.text) if delivery.kind == "alert" else _handover(delivery), []
        else:
            waiting = self._journal.approval(delivery.request_id, reveal=True)
            if waiting.state != "pending":
                return {}
            text = _request(waiting)
            buttons = [
                Button(label, f"{word}:{waiting.id}") for word, label in _CHOICES[waiting.kind].items()
            ]
        pieces = markup.from_plain(text)
        return {
            name: send
            for chat in self._reviewers
            for name, send in self._messages(chat, pieces, buttons).items()
        }


def _request(waiting: Approval) -> str:
    question = f"Approve {waiting.tool}" if waiting.kind == "approval" else f"Did {waiting.tool} happen"
    why = f" {plain(_one_line(waiting.cause))}" if waiting.cause else ""
    if waiting.signed_by:
        why += plain(
            _one_line(f". Approved by {', '.join(waiting.signed_by)}. Still needed: {waiting.missing}")
        )
    return f"{question} for {waiting.user}?{why}\n\n{_card(waiting.summary, waiting.arguments)}"


def _handover(delivery: Delivery) -> str:
    news = {
        "started": f"was taken over by {delivery.by}" if delivery.by else "waits for staff",
        "message": "is with staff, and its customer wrote",
        "ended": f"was handed back by {delivery.by}",
    }
    assert delivery.handover is not None
    return plain(f"Conversation {delivery.conversation} {news[delivery.handover]}.\n\n{delivery.text}")


def _card(summary: str, arguments: Mapping[str, object]) -> str:
    """The summary and each value take one line, so that none of them can pose as another."""
    rows = [
        f"{_one_line(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items()
    ]
    return plain("\n".join([_one_line(summary), "", *rows]))


def _one_line(text: str) -> str:
    return " ".join(text.split())
