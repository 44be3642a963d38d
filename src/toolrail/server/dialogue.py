"""What the customer and Claude said to each other, without the calls in between."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from toolrail.agent import Agent, runtime_of
from toolrail.core import events as e
from toolrail.core.transcript import text_of
from toolrail.journal import conversations
from toolrail.privacy.vault import Vault
from toolrail.records import utc
from toolrail.runtime import vaults


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant"]
    text: str
    time: datetime
    message_id: str | None
    """Of a user's message."""


@dataclass(frozen=True)
class Dialogue:
    user: str | None
    messages: list[Message]
    working: bool
    """A run is under way, or is about to start."""
    error: str | None
    """Why the last run stopped short, if the API was the cause."""
    read_at: dict[str | None, datetime] = field(default_factory=dict)
    """When a run took up each message, by its id."""

    def came_after(self, said: Message, time: datetime) -> bool:
        """Also true of a message that was written earlier, but that Claude had not read by then."""
        known_at = self.read_at.get(said.message_id) if said.message_id else said.time
        return known_at is None or known_at > time


def read(agent: Agent, conversation: str, *, reveal: bool = False) -> Dialogue:
    """As the customer sees it; `reveal` shows a reviewer the values that the customer typed. It blocks."""
    runtime = runtime_of(agent)
    with runtime.database.reading() as connection:
        header = conversations.find(connection, conversation, agent.name)
        # In this order, a message that leaves the mailbox meanwhile is seen twice rather than never.
        mail = conversations.mail(connection, conversation)
        entries = conversations.entries(connection, conversation)
        vault = vaults.load(runtime.new_vault(header), conversations.load_secrets(connection, conversation))
    under_way, error = _progress(entries)
    messages = list(_messages([*entries, *mail], vault, reveal))
    read_at = {event.message: utc(at) for _, at, event in entries if isinstance(event, e.RunStarted)}
    return Dialogue(header.user, messages, under_way or bool(mail), error, read_at)


def _messages(entries: list[e.Entry], vault: Vault, reveal: bool) -> Iterator[Message]:
    seen: set[str] = set()
    show = vault.reveal if reveal else vault.display
    for _, at, event in entries:
        if isinstance(event, e.Received) and event.message not in seen and not event.direct:
            seen.add(event.message)
            for earlier in event.history:
                if text := text_of(earlier["content"]):
                    yield Message(earlier["role"], show(text), utc(at), None)
            yield Message("user", show(text_of(event.content)), utc(at), event.message)
        elif isinstance(event, e.Responded) and event.keep and (text := text_of(event.content)).strip():
            yield Message("assistant", vault.display(text), utc(at), None)


def _progress(entries: list[e.Entry]) -> tuple[bool, str | None]:
    waiting: set[str | None] = set()
    running, error = False, None
    for _, _, event in entries:
        match event:
            case e.Received():
                waiting.add(event.message)
            case e.RunStarted():
                waiting.discard(event.message)
                running, error = True, None
            case e.Requested() | e.Decided():
                running, error = True, None
            case e.Paused() | e.RunEnded():
                running, error = False, event.error
    return running or bool(waiting), error
