"""What the tools, the model and the people saw for themselves. Nothing here comes from toolrail's journal."""

import contextlib
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any


class Violation(AssertionError):
    """A promise that a story broke. `promise` is the name of the judge's check."""

    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def now():
    return time.time()


def user_of(chat):
    """A chat is named after its user, as in "ann-1"."""
    return chat.partition("-")[0]


@dataclass
class Message:
    """What a customer wrote, and what the model will do about it."""

    number: int
    chat: str
    asks: list[str]
    habit: str
    text: str
    has_photo: bool = False
    session: int | None = None
    """The `deps` that it was sent with, while its sender waits."""
    senders: int = 0
    """How many callers wait for its answer."""
    abandoned: bool = False
    """Its sender got an API error, and has not tried again."""

    @property
    def photo(self):
        return f"https://photos.example/{self.number}.png"

    @property
    def content(self):
        image = {"type": "image", "source": {"type": "url", "url": self.photo}}
        return [{"type": "text", "text": self.text}, *([image] if self.has_photo else [])]


@dataclass
class Attempt:
    """One time that a tool was entered."""

    tool: str
    key: str
    chat: str
    arguments: dict[str, Any]
    at: float = field(default_factory=now)
    acted: bool = False
    """It changed something at the bank."""
    ending: str | None = None
    """One of "returned", "refused", "unavailable", "raised", "cancelled" and "killed"."""

    report: dict | None = None
    """What the bank says when an export has ended."""
    is_reported: bool = False

    @property
    def deed(self):
        return deed(self.chat, self.tool, self.arguments)


def deed(chat, tool, arguments):
    """What makes two calls the same to a customer."""
    return chat, tool, repr(sorted(arguments.items()))


@dataclass
class Decision:
    """What a reviewer or a customer said about a call. It counts unless toolrail refused it."""

    approval: str
    call: str
    verdict: str
    arguments: dict[str, Any]
    at: float = field(default_factory=now)


class Staff:
    """Which chats are known for certain to be with staff, and since when."""

    def __init__(self):
        self.since = {}
        self._begun, self._ended = Counter(), Counter()

    @contextlib.contextmanager
    def may_take(self, chat):
        """Yields a function that says the chat was taken. That counts unless a hand-back overlapped."""
        ended = self._ended[chat]
        yield lambda: self._begun[chat] == ended and self.since.setdefault(chat, now())

    @contextlib.contextmanager
    def handing_back(self, chat):
        self.since.pop(chat, None)
        self._begun[chat] += 1
        try:
            yield
        finally:
            self._ended[chat] += 1


@dataclass
class Ledger:
    """The whole record of one story."""

    messages: list[Message] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    occasions: dict = field(default_factory=lambda: defaultdict(set))
    """For each deed, the messages and edits that called for it. Each is good for one effect."""
    guard_answers: dict = field(default_factory=dict)
    """For each call, the guard's last answer: "allowed", "vetoed" or "down"."""
    denials_heard: dict = field(default_factory=dict)
    """When the model first read that a tool was denied, by chat, tool and whether it was billing's."""
    mail_read: dict = field(default_factory=dict)
    """When the model first read untrusted text in each chat."""
    lookups: set = field(default_factory=set)
    """The conversations and orders that `lookup` has seen."""
    looked_up: set = field(default_factory=set)
    """The calls about which a reviewer has asked the bank."""
    returned: list = field(default_factory=list)
    """The chat and text of each result that a customer's message got."""
    deliveries: list = field(default_factory=list)
    """All that the receiver took, repeats included."""
    staff: Staff = field(default_factory=Staff)
    closing_from: int | None = None
    """The number of the first message that is sent once the story itself is over."""
    locks: dict = field(default_factory=dict)
    """Whether each chat's card is locked."""
    bills: list = field(default_factory=list)
    """Each reply's time, chat, message and place in FakeClaude's list of usage."""
    violations: list[Violation] = field(default_factory=list)

    def expect(self, holds, promise, detail):
        """Notes a violation. It does not raise, since toolrail would take that for a tool's failure."""
        if not holds:
            self.violations.append(Violation(promise, detail))

    def is_closing(self, message):
        return self.closing_from is not None and message.number >= self.closing_from

    def effects(self, tool=None):
        return [attempt for attempt in self.attempts if attempt.acted and tool in (None, attempt.tool)]

    def has_acted(self, key):
        return any(attempt.acted for attempt in self.attempts_at(key))

    def attempts_at(self, key):
        return [attempt for attempt in self.attempts if attempt.key == key]
