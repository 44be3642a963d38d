"""The messages that Claude is sent. What the API has accepted only ever grows."""

from collections.abc import Iterable
from typing import NamedTuple

from toolrail.core import markers, prompts
from toolrail.core.vocabulary import SERVER_CALLS, THINKING, Block, Source


class Part(NamedTuple):
    """Blocks that wait to be sent, and where they came from."""

    source: Source
    role: str
    blocks: list[Block]


class Measured(NamedTuple):
    """The size that the API last reported for the accepted transcript."""

    model: str
    definitions: str | None
    tokens: int


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_of(blocks: Iterable[Block]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


class Transcript:
    """The messages that the API has accepted, and the parts that it has not seen yet."""

    def __init__(self) -> None:
        self._accepted: list[Block] = []
        self._open_server_calls: set[str] = set()
        self.unsent: list[Part] = []
        self.tool_use_ids: set[str] = set()
        self.measured: Measured | None = None
        self.container: str | None = None
        """Of server-side code execution."""

    def __bool__(self) -> bool:
        return bool(self._accepted or self.unsent)

    def messages(self) -> list[Block]:
        messages = self._accepted.copy()
        for part in self.unsent:
            _merge(messages, part.role, part.blocks)
        return messages

    def add(self, source: Source, blocks: list[Block], role: str = "user") -> None:
        if source not in ("note", "instruction"):
            blocks = markers.escape(blocks)
        if source != "result" and self._open_server_calls:
            self._abandon_server_calls()
        if role == "assistant":
            self._note_calls(blocks)
        self.unsent.append(Part(source, role, blocks))

    def accept(self, reply: list[Block]) -> None:
        """The API took all that was unsent. `reply` is empty if we dropped its answer."""
        for part in self.unsent:
            _merge(self._accepted, part.role, part.blocks)
        self.unsent = []
        if reply:
            _merge(self._accepted, "assistant", reply)
            self._note_calls(reply)

    def withdraw(self, sources: list[Source]) -> None:
        """Every call keeps a result, so those are replaced where the rest is removed."""
        self.unsent = [
            part._replace(blocks=[_withheld(block) for block in part.blocks])
            if part.source in sources
            else part
            for part in self.unsent
            if part.source == "result" or part.source not in sources
        ]

    def unbind(self) -> None:
        """Drops what only holds under the system prompt and the tools that it was made with."""
        messages = _without(self._accepted, set(), thinking_from=0)
        self._accepted = [{**m, "content": list(map(_dereferenced, m["content"]))} for m in messages]
        self.unsent = [part._replace(blocks=list(map(_dereferenced, part.blocks))) for part in self.unsent]

    def _note_calls(self, blocks: list[Block]) -> None:
        for block in blocks:
            if block["type"] == "tool_use":
                self.tool_use_ids.add(block["id"])
            elif block["type"] in SERVER_CALLS:
                self._open_server_calls.add(block["id"])
            elif "tool_use_id" in block:
                self._open_server_calls.discard(block["tool_use_id"])

    def _abandon_server_calls(self) -> None:
        """The API takes no user text while a server call is open, so the call goes, and the thinking
        that is bound to it."""
        abandoned, self._open_server_calls = self._open_server_calls, set()
        for index, message in enumerate(self._accepted):
            if any(block.get("id") in abandoned for block in message["content"]):
                self._accepted = _without(self._accepted, abandoned, thinking_from=index)
                return


def _merge(messages: list[Block], role: str, blocks: list[Block]) -> None:
    if messages and messages[-1]["role"] == role:
        messages[-1] = {"role": role, "content": messages[-1]["content"] + blocks}
    else:
        messages.append({"role": role, "content": blocks})


def _without(messages: list[Block], ids: set[str], *, thinking_from: int) -> list[Block]:
    kept = messages[:thinking_from]
    for message in messages[thinking_from:]:
        blocks = [b for b in message["content"] if b["type"] not in THINKING and b.get("id") not in ids]
        if blocks:
            _merge(kept, message["role"], blocks)
    return kept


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
