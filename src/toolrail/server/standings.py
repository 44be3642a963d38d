"""What a web chat shows: the latest messages and receipts, and the open confirmations.

Pages ask for this every few seconds, and mostly nothing has changed. So it is kept, ready to send, until the
journal says that something has.
"""

import heapq
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder

from toolrail.agent import Agent
from toolrail.core.state import Header
from toolrail.display import clean_text
from toolrail.internals import settings_of, store_of
from toolrail.records import Approval, Message, Receipt
from toolrail.server.bodies import dumps
from toolrail.views.lines import all_receipts
from toolrail.views.markdown import escaped
from toolrail.views.messages import messages

OURS = "toolrail-"
"""Starts the id of each message that we send, so that it is not taken for new when the client returns it."""
MAX_SHOWN = 200
MAX_KEPT = 50_000_000
"""Characters, for all conversations together."""
_OVERHEAD = 2_000  # what keeping an empty conversation counts as

encode = EventEncoder().encode


class Standing(NamedTuple):
    """A conversation as it was while the journal gave these `marks`."""

    marks: object
    snapshot: str
    """An encoded `MESSAGES_SNAPSHOT`."""
    confirmations: list[Approval]

    def with_notes(self, texts: Iterable[str], returned: Iterable[ui.Message]) -> str:
        """The snapshot, with notes at its end that the journal does not have.

        Notes that the client has returned stay until the conversation changes. So a page that polls shows one
        for more than a moment, but does not say that a request waits once it has been carried out.
        """
        start = f"{OURS}note{_checksum(repr(self.marks))}-"
        kept = [
            clean_text(it.content)
            for it in returned
            if it.id.startswith(start) and it.role == "assistant" and it.content
        ]
        notes = [
            ui.AssistantMessage(id=f"{start}{number}", content=text)
            for number, text in enumerate(dict.fromkeys([*kept, *texts]))
        ]
        if not notes:
            return self.snapshot
        stored = ui.MessagesSnapshotEvent.model_validate_json(self.snapshot.removeprefix("data: "))
        return encode(ui.MessagesSnapshotEvent(messages=[*stored.messages, *notes]))


class Standings:
    """Those of the conversations that were asked for last."""

    def __init__(self, max_body: int) -> None:
        # The client sends its messages back with each request, so they must stay well under the limit.
        self._room = max_body // 4
        self._kept: OrderedDict[tuple[str, str], Standing] = OrderedDict()
        self._size = 0
        self._guard = threading.Lock()

    def read(self, agent: Agent, admitted: Header) -> Standing:
        """It blocks."""
        store, id = store_of(agent), admitted.id
        marks, key = (store.marks([id]), admitted.secrets), (id, admitted.salt)
        standing = self._kept.get(key)
        if standing is None or standing.marks != marks:
            stored = store.snapshot(id)
            said: list[tuple[datetime, Message | Receipt]] = [(it.time, it) for it in messages(stored)]
            told = heapq.merge(said, all_receipts(stored, settings_of(agent).lines), key=lambda it: it[0])
            snapshot = ui.MessagesSnapshotEvent(messages=self._latest([it for _, it in told]))
            standing = Standing(marks, encode(snapshot), agent.journal.confirmations(conversation=id))
        store.header_again(admitted)  # after an erasure, all this could be another's
        self._keep(key, standing)
        return standing

    def _latest(self, told: list[Message | Receipt]) -> list[ui.Message]:
        shown, room = list[ui.Message](), self._room
        for message in reversed(told[-MAX_SHOWN:]):
            room -= len(dumps(message))
            if room < 0 and shown:
                break
            shown.insert(0, _message(message))
        return shown

    def _keep(self, key: tuple[str, str], standing: Standing) -> None:
        with self._guard:
            if earlier := self._kept.pop(key, None):
                self._size -= len(earlier.snapshot) + _OVERHEAD
            self._kept[key] = standing
            self._size += len(standing.snapshot) + _OVERHEAD
            while self._size > MAX_KEPT:
                self._size -= len(self._kept.popitem(last=False)[1].snapshot) + _OVERHEAD


def is_edited(id: str, text: str) -> bool:
    """Whether a user's message that we sent has come back with other words."""
    return id.startswith(f"{OURS}said-") and not id.endswith(_checksum(text))


def _checksum(text: str) -> str:
    return f"-{zlib.crc32(text.encode(errors='replace')):08x}"


def _message(said: Message | Receipt) -> ui.Message:
    if isinstance(
        said, Receipt
    ):  # a client leaves a message that it knows where it is, so news needs a new id
        id = f"{OURS}receipt-{said.call_id}{_checksum(said.text)}"
        return ui.AssistantMessage(id=id, content=escaped(said.text), name="receipt")
    text = " ".join([said.text, *(f"[{it}]" for it in said.attachments)])
    if said.role == "user":
        return ui.UserMessage(id=f"{OURS}said-{said.id}{_checksum(text)}", content=text)
    return ui.AssistantMessage(id=f"{OURS}{said.role}-{said.id}", content=text, name=said.by)
