"""The messages that Claude is sent. What the API has accepted only grows, until an event shortens it."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from toolrail.core import markers, prompts
from toolrail.core.vocabulary import SERVER_CALLS, THINKING, Block, Source

Origin = Source | Literal["reply", "draft", "summary", "record"]
"""A draft is a reply that was never said, and is kept for Claude to correct. A summary stands in for the
turns that were dropped, and a record for one that was withdrawn."""

SPACER = " "
"""Stands for an empty text between two thinking blocks. It is no part of what Claude said."""

_FROM_OTHERS = ("history", "message", "result")


class Part(NamedTuple):
    """Blocks that entered the transcript together, and where they came from."""

    source: Origin
    role: str
    blocks: list[Block]


class Measured(NamedTuple):
    """The size that the API last reported for the accepted transcript."""

    model: str
    definitions: str | None
    tokens: int
    inserted: tuple[str, ...] | None = None
    """If the transcript has been shortened since, the texts that this put in."""


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_of(blocks: Iterable[Block]) -> str:
    """The text of some blocks. Neighbours run on, as citations split a sentence, but a call ends a line."""
    text, is_apart = "", False
    for block in _without_thinking(blocks):
        if block["type"] == "text":
            text += "\n" + block["text"] if is_apart else block["text"]
            is_apart = False
        elif block["type"] != "fallback":
            is_apart = bool(text[-1:].strip())
    return text


def _without_thinking(blocks: Iterable[Block]) -> list[Block]:
    """The blocks without thinking, and without the spacers within it."""
    kept: list[Block] = []
    since_thinking: int | None = None
    for block in blocks:
        if block["type"] not in THINKING:
            kept.append(block)
            continue
        if since_thinking is not None and all(it.get("text") == SPACER for it in kept[since_thinking:]):
            del kept[since_thinking:]
        since_thinking = len(kept)
    return kept


def attachments_of(blocks: Iterable[Block]) -> list[str]:
    """The types of a message's other blocks, such as "image"."""
    return [block["type"] for block in blocks if block["type"] != "text"]


class Transcript:
    """The parts that the API has accepted, followed by those that it has not seen yet."""

    def __init__(self) -> None:
        self.accepted: list[Part] = []
        self.unsent: list[Part] = []
        self._messages: list[Block] = []  # the accepted parts, merged
        self._open_server_calls: set[str] = set()
        self.tool_use_ids: set[str] = set()
        self.measured: Measured | None = None
        self.container: str | None = None
        """Of server-side code execution."""
        self.summary: str | None = None
        """Claude's latest summary of the turns that were dropped."""
        self.refusals = 0
        """Replies in a row in which Claude refused."""

    def __bool__(self) -> bool:
        return bool(self.accepted or self.unsent)

    @property
    def parts(self) -> list[Part]:
        return self.accepted + self.unsent

    def messages(self) -> list[Block]:
        return _merged(self._messages.copy(), self.unsent)

    def add(self, source: Origin, blocks: list[Block], role: str = "user") -> None:
        if source in _FROM_OTHERS:
            blocks = markers.escape(blocks)
        if source != "result" and self._open_server_calls:
            self._abandon_server_calls()
        if role == "assistant":
            self._note_calls(blocks)
        self.unsent.append(Part(source, role, blocks))

    def accept(self, reply: list[Block], *, is_draft: bool) -> None:
        """The API took all that was unsent. `reply` is empty if we dropped its answer."""
        part = Part("draft" if is_draft else "reply", "assistant", reply)
        taken = [*self.unsent, part] if reply else self.unsent
        self.accepted += taken
        self.unsent = []
        _merged(self._messages, taken)
        self._note_calls(reply)

    def withdraw(self, sources: list[Source], *, keeps_message: bool = False) -> None:
        self.unsent = self.unsent_without(sources, keeps_message=keeps_message)

    def unsent_without(self, sources: list[Source], *, keeps_message: bool) -> list[Part]:
        """The unsent parts from other sources. Every call keeps a result, so those are replaced."""
        end = len(self.unsent)
        if keeps_message:
            end = max(
                (index for index, part in enumerate(self.unsent) if part.source == "message"), default=0
            )
        staying = [
            part._replace(blocks=[_withheld(block) for block in part.blocks])
            if part.source in sources
            else part
            for part in self.unsent[:end]
            if part.source == "result" or part.source not in sources
        ]
        return staying + self.unsent[end:]

    def take_back(self, start: int) -> None:
        """Takes out the accepted parts from `start` on."""
        self._shorten(self.accepted[:start], [])
        self._recount_calls()

    def replace(self, texts: Mapping[str, str]) -> None:
        """Puts a text in the place of each of these blocks. What was bound to them goes."""
        if not texts:
            return
        parts, sent = self.parts, len(self.accepted)
        places = {tuple(map(int, place.split("."))): text for place, text in texts.items()}
        for (index, *inside), text in places.items():
            parts[index] = parts[index]._replace(blocks=_with_text(parts[index].blocks, inside, text))
        first = min(index for index, *_ in places)
        self.unsent = parts[sent:]
        if first < sent:
            self._shorten(parts[:first] + _unbound(parts[first:sent]), texts.values())

    def drop(self, end: int, kept: Iterable[int], notice: str) -> None:
        """Puts a notice in the place of the parts before `end`, apart from those that are kept."""
        parts, sent = self.parts, len(self.accepted)
        staying = [*kept, *range(end, len(parts))]
        accepted = _unbound(parts[index] for index in staying if index < sent)
        self.unsent = [parts[index] for index in staying if index >= sent]
        self._shorten([Part("summary", "user", [text_block(notice)]), *accepted], [notice])
        self._recount_calls()
        self.refusals = 0

    def unbind(self) -> None:
        """Drops what only holds under the system prompt and the tools that it was made with."""
        accepted = _without(self.accepted, set())
        self._rewrite([part._replace(blocks=list(map(_dereferenced, part.blocks))) for part in accepted])
        self.unsent = [part._replace(blocks=list(map(_dereferenced, part.blocks))) for part in self.unsent]

    def _rewrite(self, accepted: list[Part]) -> None:
        self.accepted, self._messages = accepted, _merged([], accepted)

    def _shorten(self, accepted: list[Part], inserted: Iterable[str]) -> None:
        self._rewrite(accepted)
        if self.measured:
            self.measured = self.measured._replace(inserted=(*(self.measured.inserted or ()), *inserted))

    def _recount_calls(self) -> None:
        self.tool_use_ids, self._open_server_calls = set(), set()
        for part in self.parts:
            if part.role == "assistant":
                self._note_calls(part.blocks)

    def _note_calls(self, blocks: list[Block]) -> None:
        for block in blocks:
            if block["type"] == "tool_use":
                self.tool_use_ids.add(block["id"])
            elif block["type"] in SERVER_CALLS:
                self._open_server_calls.add(block["id"])
            elif "tool_use_id" in block:
                self._open_server_calls.discard(block["tool_use_id"])

    def _abandon_server_calls(self) -> None:
        """Drops open server calls and the thinking that is bound to them, as no user text may follow one."""
        abandoned, self._open_server_calls = self._open_server_calls, set()
        start = 0  # of the message that a part belongs to
        for index, part in enumerate(self.accepted):
            if part.role != self.accepted[start].role:
                start = index
            if any(block.get("id") in abandoned for block in part.blocks):
                self._rewrite(self.accepted[:start] + _without(self.accepted[start:], abandoned))
                return


def _merged(messages: list[Block], parts: Iterable[Part]) -> list[Block]:
    """Appends parts to the messages. Neighbours of one role become one message."""
    for _, role, blocks in parts:
        if messages and messages[-1]["role"] == role:
            messages[-1] = {"role": role, "content": messages[-1]["content"] + blocks}
        else:
            messages.append({"role": role, "content": blocks})
    return messages


def _without(parts: Iterable[Part], ids: set[str]) -> list[Part]:
    """The parts without their thinking, and without the calls of these ids."""
    kept = []
    for part in parts:
        if blocks := [block for block in _without_thinking(part.blocks) if block.get("id") not in ids]:
            kept.append(part._replace(blocks=blocks))
    return kept


def _unbound(parts: Iterable[Part]) -> list[Part]:
    """The parts without thinking and citations, which both depend on all that came before them."""
    return [
        part._replace(blocks=[text_block(b["text"]) if b["type"] == "text" else b for b in part.blocks])
        for part in _without(parts, set())
    ]


def _with_text(blocks: list[Block], place: list[int], text: str) -> list[Block]:
    index, *inside = place
    block = blocks[index]
    if inside:
        block = {**block, "content": _with_text(block["content"], inside, text)}
    elif block["type"] == "tool_result":
        block = {**block, "content": text}
    else:
        block = text_block(text)
    return [*blocks[:index], block, *blocks[index + 1 :]]


def references(block: Block) -> list[str]:
    """The deferred tools that a result loads."""
    content = block.get("content") if block["type"] == "tool_result" else None
    if not isinstance(content, list):
        return []
    return [part["tool_name"] for part in content if part["type"] == "tool_reference"]


def _dereferenced(block: Block) -> Block:
    names = references(block)
    return {**block, "content": prompts.found(names)} if names else block


def _withheld(result: Block) -> Block:
    return {**result, "content": prompts.withheld(failed=result.get("is_error", False))}
