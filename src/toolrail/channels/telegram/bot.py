"""The bot: it stores each update, acknowledges it, and then has the agent act on it."""

import asyncio
import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

import telegram
from telegram.ext.filters import StatusUpdate

from toolrail.agent import Agent
from toolrail.channels.telegram import markup, wording
from toolrail.channels.telegram.api import Api, if_possible
from toolrail.channels.telegram.media import UnusableError, content_of
from toolrail.channels.telegram.polling import Poller
from toolrail.channels.telegram.sending import USER_PREFIX, Customers, Reviewers
from toolrail.channels.telegram.status import at_work
from toolrail.config.destinations import channel_addresses
from toolrail.driver.shutdown import StoppedError
from toolrail.errors import AccessError, ConflictError, JournalError, NotFoundError, SetupError
from toolrail.internals import host, settings_of, store_of
from toolrail.journal.log.decisions import ReviewerDecision, UserDecision
from toolrail.logs import log_without_text
from toolrail.records import Approval
from toolrail.runtime.sweeper import Sweeper

_RUNS_PER_CHAT = 3


@dataclass(frozen=True)
class Audience:
    """Who may use the bot, by Telegram's numeric ids."""

    users: Collection[int] = ()
    public: bool = False
    reviewers: Mapping[int, str] = field(default_factory=dict)
    """Each reviewer's name in the audit log."""

    def serves(self, user: int) -> bool:
        return self.public or user in self.users

    def is_only(self, user: int) -> bool:
        """Whether this is one person's own bot, which nobody else uses or reviews."""
        return not self.public and {*self.users, *self.reviewers} == {user}


class Bot:
    """Serves one agent to private chats. Make it on the loop that will run it."""

    def __init__(self, agent: Agent, api: Api, audience: Audience) -> None:
        self._api, self._audience, self._channel = api, audience, f"telegram-{api.id}"
        customers, staff = channel_addresses(self._channel)
        own = [
            Customers(customers.name, api, agent),
            Reviewers(staff.name, api, agent.journal, audience.reviewers),
        ]
        self._agent = agent.replace(deliver=[*settings_of(agent).deliver, *own])
        self._runtime = host(self._agent)
        self._runs: dict[asyncio.Task[None], str] = {}

    async def serve(self, stop: asyncio.Event) -> None:
        """Returns once `stop` is set and the running writes have finished. `api` must be connected."""
        async with self._agent:
            await self._runtime.open()
            await self._runtime.catalogue()
            advance = partial(self._runtime.advance, wait=False)
            sweeper = Sweeper(self._due, advance, self._runtime)
            polling = asyncio.create_task(Poller(self._api, self._take).run())
            stopped = asyncio.create_task(stop.wait())
            try:
                await asyncio.wait([polling, stopped], return_when=asyncio.FIRST_COMPLETED)
            finally:
                polling.cancel()
                stopped.cancel()
                await self._runtime.shutdown.drain()
                for run in self._runs:
                    run.cancel()
                await asyncio.wait([polling, *self._runs])
                await sweeper.aclose()
        if not polling.cancelled():
            polling.result()

    async def _due(self) -> list[str]:
        due, in_hand = await self._runtime.due(), set(self._runs.values())
        return [conversation for conversation in due if conversation not in in_hand]

    async def _take(self, sender: int, update: telegram.Update) -> None:
        try:
            if update.callback_query:
                await self._take_press(sender, update.callback_query)
            elif update.message and update.message.chat.type == "private":
                if not StatusUpdate.ALL.check_update(update):  # such as a pin, which asks for no answer
                    await self._take_message(sender, update.update_id, update.message)
            elif update.edited_message:
                await self._take_edit(sender, update.edited_message)
        except JournalError:
            raise
        except UnusableError as error:
            await self._tell(sender, error.kind, **error.facts)
        except Exception as error:  # it would fail again each time, and keep everyone else's updates back
            log_without_text(f"Update {update.update_id} was not taken in", error)
            await self._tell(sender, "telegram_not_received")

    async def _take_message(self, chat: int, update_id: int, message: telegram.Message) -> None:
        command = _command(message)
        if not self._audience.serves(chat):
            if command == "/start":
                is_reviewer = chat in self._audience.reviewers
                await self._tell(chat, "telegram_reviewer" if is_reviewer else "telegram_private", id=chat)
        elif command in ("/start", "/help"):
            await self._tell(chat, "telegram_start")
        elif command == "/new":
            await self._conversation(chat, message, fresh=True)
            await self._tell(chat, "telegram_new")
        else:
            content = await content_of(self._api, message)
            incoming = await self._runtime.message(
                content,
                user=f"{USER_PREFIX}{chat}",
                conversation=await self._conversation(chat, message, fresh=False),
                message_id=str(update_id),
            )
            before = await self._runtime.post(incoming)
            self._start_run(incoming.conversation, None if before.header.with_staff else chat)

    async def _take_edit(self, chat: int, edited: telegram.Message) -> None:
        """The agent may have acted on the first wording, so the sender must know that edits are not read."""
        has_words = edited.text or edited.caption  # a live location is edited all the time
        if has_words and edited.chat.type == "private" and self._audience.serves(chat):
            await self._tell(chat, "telegram_edited")

    async def _conversation(self, chat: int, message: telegram.Message, *, fresh: bool) -> str:
        store = store_of(self._agent)
        find = partial(
            store.chat_conversation,
            agent=self._agent.name,
            channel=self._channel,
            user=f"{USER_PREFIX}{chat}",
            position=message.message_id,
            fresh=fresh,
        )
        return await store.run(find)

    async def _take_press(self, sender: int, press: telegram.CallbackQuery) -> None:
        """A client can send any data as a press, so only its sender says what may be decided."""
        word, _, id = (press.data or "").partition(":")
        try:
            decided = await self._decide(sender, word, id)
        except (AccessError, NotFoundError, SetupError):
            await self._answer(sender, press, "telegram_not_yours")
            return
        except ConflictError:
            answer = "telegram_closed"
        else:
            if decided.missing:  # the buttons stay, for a denial
                await self._answer(sender, press, "telegram_not_enough", missing=decided.missing)
                return
            answer = "telegram_noted"
            self._start_run(decided.conversation, sender if decided.kind == "confirmation" else None)
        await self._answer(sender, press, answer)
        if press.message and press.message.is_accessible:
            await if_possible(self._api.call(sender, press.edit_message_reply_markup))

    async def _decide(self, sender: int, word: str, id: str) -> Approval:
        for decision in get_args(ReviewerDecision):
            if word == decision and await self._may_review(sender, id):
                return await self._runtime.decide(id, decision, by=self._audience.reviewers[sender])
        for answer in get_args(UserDecision):
            if word == answer and self._audience.serves(sender):
                return await self._runtime.answer(id, answer, user=f"{USER_PREFIX}{sender}")
        raise AccessError("The sender of this press may not decide that.")

    async def _may_review(self, sender: int, id: str) -> bool:
        """Someone who could both ask for a refund and approve it would need no approval."""
        if sender not in self._audience.reviewers:
            return False
        approval = await asyncio.to_thread(self._agent.journal.approval, id)
        return approval.user != f"{USER_PREFIX}{sender}" or self._audience.is_only(sender)

    def _start_run(self, conversation: str, chat: int | None) -> None:
        # A run answers all that is stored, so a flood needs no more of them, each with its own typing sign.
        if list(self._runs.values()).count(conversation) >= _RUNS_PER_CHAT:
            return
        run = asyncio.create_task(self._run(conversation, chat))
        self._runs[run] = conversation
        run.add_done_callback(self._runs.pop)

    async def _run(self, conversation: str, chat: int | None) -> None:
        """Shows `chat` that it is at work. All else, also a failure, reaches people through the outbox."""
        try:
            async with at_work(self._api, chat) if chat else contextlib.nullcontext() as on_event:
                await self._runtime.advance(conversation, on_event)
        except StoppedError:
            pass
        except Exception as error:
            log_without_text(f"A run in conversation {conversation} failed", error)

    def _say(self, chat: int, kind: str, **facts: object) -> str:
        return wording.say(settings_of(self._agent), kind, f"{USER_PREFIX}{chat}", **facts)

    async def _answer(self, chat: int, press: telegram.CallbackQuery, kind: str, **facts: object) -> None:
        text = self._say(chat, kind, **facts)[: press.MAX_ANSWER_TEXT_LENGTH]
        await if_possible(self._api.call(chat, partial(press.answer, text)))

    async def _tell(self, chat: int, kind: str, **facts: object) -> None:
        for piece in markup.from_plain(self._say(chat, kind, **facts)):
            await if_possible(self._api.send(chat, piece))


def _command(message: telegram.Message) -> str:
    """The first word, without the bot's name that a client may add to a command."""
    if message.forward_origin:
        return ""
    return (message.text or "").partition(" ")[0].partition("@")[0].lower()
