"""A complete response, and the part of it that may be sent back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from toolrail.claude.usage import Usage, passes
from toolrail.core.transcript import SPACER, text_block
from toolrail.core.vocabulary import THINKING, Block

_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


@dataclass(frozen=True)
class ModelReply:
    """A complete reply from the API."""

    id: str
    request_id: str | None
    model: str
    content: list[Block]
    stop_reason: str
    stop_details: dict[str, Any] | None
    usage: Usage
    container: str | None
    malformed: frozenset[str]  # ids of calls whose input was cut or not strict JSON, and is now {}
    has_usage: bool = True  # some gateways leave it out

    @property
    def is_free(self) -> bool:
        """Whether it is a refusal before any output, in a category for which that is not billed."""
        category = (self.stop_details or {}).get("category")
        return self.stop_reason == "refusal" and not self.content and category not in _BILLED_REFUSALS

    @property
    def context(self) -> int:
        """The tokens of the prompt and of this reply together, or 0 if the usage does not tell.

        A turn with server tools is billed for each pass over the prompt, and only the last has its size.
        """
        own = [part for part in passes(self.usage) if part.kind in ("message", "fallback_message")]
        if own:
            return own[-1].tokens.total_tokens
        on_server = self.usage.web_searches or any("tool_use_id" in block for block in self.content)
        if on_server or passes(self.usage)[-1].kind or self.stop_reason == "pause_turn":
            return 0
        return self.usage.total_tokens


def storable(content: Sequence[Block]) -> list[Block]:
    """The content as it may go into history, or [] if it says nothing. Only calls in it may be answered."""
    blocks = _after_fallback(content)
    while blocks and (blocks[-1]["type"] in THINKING or _is_empty(blocks[-1])):
        blocks.pop()
    return list(_without_empty_texts(blocks)) if any(map(_says_something, blocks)) else []


def _is_empty(block: Block) -> bool:
    return block["type"] == "text" and not block["text"]


def _without_empty_texts(blocks: list[Block]) -> Iterator[Block]:
    """The API refuses an empty text, and also thinking blocks that have moved together without it."""
    kept = [(index, block) for index, block in enumerate(blocks) if not _is_empty(block)]
    yield kept[0][1]
    for (before, earlier), (index, block) in pairwise(kept):
        if earlier["type"] in THINKING and block["type"] in THINKING:
            yield from (text_block(SPACER) for _ in range(before + 1, index))
        yield block


def _after_fallback(content: Sequence[Block]) -> list[Block]:
    """Leaves out the thinking and the unanswered calls of a model that handed over to another."""
    last = max((i for i, block in enumerate(content) if block["type"] == "fallback"), default=0)
    answered = {block.get("tool_use_id") for block in content}
    kept = [
        block
        for block in content[:last]
        if block["type"] not in THINKING
        and (not block["type"].endswith("tool_use") or block["id"] in answered)
    ]
    return [*kept, *content[last:]]


def _says_something(block: Block) -> bool:
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] not in (*THINKING, "fallback")
