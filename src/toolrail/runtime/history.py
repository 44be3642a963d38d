"""Repairs a history from another store, so that the API takes it."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence

from toolrail.core.outline import is_result
from toolrail.core.prompts import EMPTY_RESULT
from toolrail.core.vocabulary import SERVER_CALLS, Block
from toolrail.errors import SetupError


def repaired(messages: Sequence[Block]) -> list[Block]:
    """The messages with ids that are valid and unique, and each call's result first in the next message."""
    answered = {block.get("tool_use_id") for message in messages for block in message["content"]}
    pairs, done = _Pairs(), list[Block]()
    for number, message in enumerate(messages, 1):
        role = message["role"]
        blocks = [b for b in message["content"] if b["type"] not in SERVER_CALLS or b.get("id") in answered]
        continues = bool(done) and done[-1]["role"] == role
        if role == "assistant" and not continues:
            pairs.require_results()
        blocks = [pairs.renamed(block, role, number) for block in blocks]
        # Other stores keep each result in a message of its own.
        if continues and any(map(is_result, blocks)):
            while done and done[-1]["role"] == role:
                blocks = done.pop()["content"] + blocks
        if blocks:
            done.append({"role": role, "content": sorted(blocks, key=lambda block: not is_result(block))})
    pairs.require_results()
    return done


class _Pairs:
    """Gives each call an id of its own, and its result the same."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._waiting: defaultdict[str, deque[tuple[str, int]]] = defaultdict(deque)

    def renamed(self, block: Block, role: str, number: int) -> Block:
        if block["type"] == "tool_use":
            if role != "assistant":
                raise SetupError(
                    f"Message {number} of `history` has a tool_use, so its role must be assistant."
                )
            return {**block, "id": self._new_id(block["id"], number), "input": block.get("input", {})}
        if is_result(block):
            given = block["tool_use_id"]
            if role != "user" or given not in self._waiting:
                raise _unpaired(given, number - 1)
            id, _ = self._waiting[given].popleft()
            if not self._waiting[given]:
                del self._waiting[given]
            return {**block, "tool_use_id": id, "content": _content(block.get("content"))}
        return block

    def require_results(self) -> None:
        for given, calls in self._waiting.items():
            raise _unpaired(given, calls[0][1])

    def _new_id(self, given: str, number: int) -> str:
        id = re.sub(r"[^a-zA-Z0-9_-]", "_", given) or "call"
        while id in self._taken:
            id = f"{id}_{len(self._taken)}"
        self._taken.add(id)
        self._waiting[given].append((id, number))
        return id


def _content(content: str | list[Block] | None) -> str | list[Block]:
    """A result's content without empty texts and cache marks, which the API refuses there."""
    if not isinstance(content, list):
        return content if content and content.strip() else EMPTY_RESULT
    blocks = [block for block in content if block["type"] != "text" or block["text"].strip()]
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks] or EMPTY_RESULT


def _unpaired(call: str, number: int) -> SetupError:
    return SetupError(
        f"In `history`, the call {call!r} needs its tool_use in message {number} "
        f"and its tool_result in message {number + 1}."
    )
