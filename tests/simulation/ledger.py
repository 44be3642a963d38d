"""What the tools, the model and the people saw for themselves. Nothing here comes from toolrail's journal."""

import contextlib
import copy
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from tests.simulation import policy
from tests.simulation.release import Release, first_name
from toolrail import Money, Quote

MOMENT = 0.1
"""What happened this shortly before an attempt may have come after its checks."""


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
    is_forgotten: bool = False
    """An erasure or a restore has taken it out of the journal."""

    @property
    def photo(self):
        return f"https://photos.example/{self.number}.png"

    @property
    def content(self):
        image = {"type": "image", "source": {"type": "url", "url": self.photo}}
        return [{"type": "text", "text": self.text}, *([image] if self.has_photo else [])]


@dataclass
class Request:
    """A call as its quote or its tool saw it."""

    tool: str
    """By its first name."""
    key: str
    chat: str
    arguments: dict[str, Any]
    money: Money | None
    release: Release = field(repr=False)
    at: float = field(default_factory=now)

    @property
    def name(self):
        return self.release.name_of(self.tool)

    @property
    def agent(self):
        return self.release.agent_of(self.chat)

    @property
    def pools(self):
        return self.release.pools(self.agent, self.tool)

    @property
    def deed(self):
        return deed(self.chat, self.tool, self.arguments)

    def is_call_of(self, record):
        """Whether a call in the log, or an approval, has this tool and these arguments."""
        name = getattr(record, "tool", None) or record.name
        return deed(self.chat, name, record.arguments or {}) == self.deed


@dataclass
class Attempt(Request):
    """One time that a tool was entered."""

    acted: bool = False
    """It changed something at the bank."""
    ending: str | None = None
    """One of "returned", "refused", "unavailable", "raised", "cancelled" and "killed"."""
    defers: bool = False
    report: dict | None = None
    """What the bank says when one that defers has ended."""
    is_reported: bool = False
    is_forgotten: bool = False
    """A restored journal does not have its call."""


def deed(chat, tool, arguments):
    """What makes two calls the same to a customer. The priced tools' defaults are left out."""
    given = [(name, value) for name, value in arguments.items() if value not in (None, "", [])]
    return chat, first_name(tool), repr(sorted(given))


@dataclass
class Decision:
    """What a reviewer or a customer said about a call. It counts unless toolrail refused it."""

    approval: str
    call: str
    verdict: str
    arguments: dict[str, Any]
    quote: Quote | None = None
    """The one that they were shown."""
    by: str | None = None
    is_edit: bool = False
    at: float = field(default_factory=now)

    @property
    def money(self):
        return self.quote and (self.quote.pays or self.quote.charges)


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

    releases: list[Release] = field(default_factory=lambda: [Release()])
    prices: dict = field(default_factory=policy.PRICES.copy)
    prices_changed_at: float = 0
    quoted: list[Request] = field(default_factory=list)
    pauses: dict = field(default_factory=dict)
    """Since when each (tool, agent) has been paused."""
    receipts: list = field(default_factory=list)
    """Those of every result that anybody got."""
    with_reviewers: set = field(default_factory=set)
    """The calls that have been in the inbox."""
    erased_calls: dict = field(default_factory=dict)
    """What the log said of each, just before it was erased."""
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

    def price_of(self, invoice):
        return self.prices[invoice.lstrip("#")]

    def forget_chat(self, chat, calls):
        """After an erasure, the same name is another conversation."""
        self.erased_calls |= calls
        for message in self.messages:
            message.is_forgotten |= message.chat == chat
        self.returned = [it for it in self.returned if it[0] != chat]
        self.deliveries = [it for it in self.deliveries if it.conversation != chat]
        self.denials_heard = {key: at for key, at in self.denials_heard.items() if key[0] != chat}
        self.mail_read.pop(chat, None)
        self.staff.since.pop(chat, None)

    def snapshot(self):
        """What a restore takes back, since the journal cannot know what came later."""
        names = ("returned", "deliveries", "receipts", "denials_heard", "mail_read", "bills", "pauses")
        kept = {name: copy.copy(getattr(self, name)) for name in names}
        return kept, dict(self.staff.since), [it.abandoned for it in self.messages]

    def go_back_to(self, snapshot):
        kept, staff, abandoned = snapshot
        vars(self).update({name: copy.copy(value) for name, value in kept.items()})
        self.staff.since = dict(staff)
        for message in self.messages:
            message.is_forgotten |= message.number >= len(abandoned)
            message.abandoned = not message.is_forgotten and abandoned[message.number]

    def set_apart(self, attempt):
        """It gets a key of its own, since the journal may have an earlier form of its call."""
        key = f"forgotten {attempt.key}"
        self.quoted += [replace(it, key=key) for it in self.quoted if it.key == attempt.key]
        attempt.key, attempt.is_forgotten = key, True

    def is_closing(self, message):
        return self.closing_from is not None and message.number >= self.closing_from

    def effects(self, tool=None):
        return [attempt for attempt in self.attempts if attempt.acted and tool in (None, attempt.tool)]

    def logged_effects(self):
        return [effect for effect in self.effects() if not effect.is_forgotten]

    def has_acted(self, key):
        return any(attempt.acted for attempt in self.attempts_at(key))

    def attempts_at(self, key):
        return [attempt for attempt in self.attempts if attempt.key == key]
