"""Folds a stream's events into a reply.

The SDK's own accumulator takes a cut-off call for a whole one, and builds a model for every event.
"""

import json
import math
from collections import defaultdict
from typing import Any, Literal

from toolrail.claude.bounds import input_estimate
from toolrail.claude.reply import ModelReply
from toolrail.claude.usage import Usage, usage_from_api
from toolrail.core.vocabulary import Block
from toolrail.display import clean_text

DeltaKind = Literal["text", "thinking", "arguments", "block_end", "restart"]
"""After "restart", all that was shown of the reply is void, and the delta's text stands in its place."""
Delta = tuple[DeltaKind, str, str | None]

MAX_INPUT_DEPTH = 64


class Reader:
    """An event that breaks the protocol raises whatever reading it raises; the caller gives up the stream."""

    def __init__(self) -> None:
        self.finished = False
        self.thinking = False
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, Block] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)
        self._open: set[int] = set()
        self._incomplete: set[int] = set()
        self._has_final_usage = False

    @property
    def started(self) -> bool:
        return bool(self._message)

    def feed(self, event: dict[str, Any]) -> Delta | None:
        """Takes in one event, and returns what there is to show of it."""
        match event["type"]:
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "content_block_start":
                return self._begin(event["index"], event["content_block"])
            case "content_block_stop":
                self.thinking = False
                if event.get("incomplete"):
                    self._incomplete.add(event["index"])
                else:
                    self._open.discard(event["index"])
                return "block_end", "", None
            case "message_start":
                self._start(event["message"])
            case "message_delta":
                self._message.update(_present(event["delta"]))
                self._usage.update(_present(event.get("usage") or {}))  # running totals, not increments
                self._has_final_usage |= (event.get("usage") or {}).get("output_tokens") is not None
            case "message_stop":
                self.finished = bool(self._message.get("stop_reason"))
        return None

    def used_so_far(self) -> Usage | None:
        """The prompt as reported, and an estimate of the output that has arrived. None without a report."""
        streamed = [[block, "".join(self._pieces[index])] for index, block in self._blocks.items()]
        try:
            output = max(input_estimate(_sendable(streamed)), self._usage.get("output_tokens") or 0)
            usage = usage_from_api({**self._usage, "output_tokens": output})
        except (AttributeError, TypeError, ValueError):
            return None
        return usage if usage.prompt_tokens else None

    def reply(self, request_id: str | None) -> ModelReply:
        message, content, malformed = self._message, [], set()
        for index in sorted(self._blocks):
            block, text = _as_input(self._blocks[index]), "".join(self._pieces[index])
            if block["type"] in ("text", "thinking"):
                block[block["type"]] = block.get(block["type"], "") + text
            elif block["type"].endswith("tool_use"):
                arguments = None if index in self._open else _arguments(text, block.get("input", {}))
                block["input"] = arguments or {}
                if arguments is None and block["type"] == "tool_use":
                    malformed.add(block["id"])
            elif text:  # a kind of block that is newer than this code
                block["input"] = _arguments(text, {}) or {}
            content.append(_sendable(block))
        return ModelReply(
            id=message["id"],
            request_id=request_id,
            model=message["model"],
            content=content,
            stop_reason=message["stop_reason"],
            stop_details=_sendable(message.get("stop_details")),
            usage=usage_from_api(self._usage),
            container=(message.get("container") or {}).get("id"),
            malformed=frozenset(malformed),
            has_usage=self._has_final_usage and self._usage.get("input_tokens") is not None,
        )

    def _start(self, message: dict[str, Any]) -> None:
        if self.started:
            if message["id"] != self._message["id"]:
                raise ValueError("a second message began inside the first")
            return
        self._message = message
        self._usage = message.get("usage") or {}
        self._blocks = dict(enumerate(message.get("content") or ()))  # calls made by code arrive whole

    def _begin(self, index: int, block: Block) -> Delta | None:
        dropped = self._drop(index) if index in self._incomplete else None
        if index in self._blocks:
            raise ValueError("a block began twice")
        self._blocks[index] = block
        self._open.add(index)
        self.thinking = block["type"] == "thinking"
        if block["type"] == "fallback":
            self._message["model"] = block["to"]["model"]
        if block["type"] in ("text", "thinking") and block.get(block["type"]):
            return block["type"], clean_text(block[block["type"]]), None
        return dropped

    def _drop(self, index: int) -> Delta:
        """Forgets an incomplete block, whose place another takes when a fallback model steps in."""
        self._incomplete.remove(index)
        del self._blocks[index]
        self._pieces.pop(index, None)
        texts = [
            block.get("text", "") + "".join(self._pieces[place])
            for place, block in self._blocks.items()
            if block["type"] == "text"
        ]
        return "restart", clean_text("".join(texts)), None

    def _extend(self, index: int, delta: dict[str, Any]) -> Delta | None:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                return self._piece(index, "text", delta["text"])
            case "thinking_delta":
                return self._piece(index, "thinking", delta["thinking"])
            case "input_json_delta":
                return self._piece(index, "arguments", delta["partial_json"], block.get("name"))
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case "signature_delta" | "compaction_delta":
                block.update(delta, type=block["type"])
        return None

    def _piece(self, index: int, kind: DeltaKind, text: str, tool: str | None = None) -> Delta | None:
        self._pieces[index].append(text)
        return (kind, clean_text(text), tool) if text else None


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _as_input(block: Block) -> Block:
    """Without the fields that only a response may have."""
    block = _present(block)
    if block["type"] == "text" and (citations := block.pop("citations", None)):
        block["citations"] = [{k: v for k, v in cited.items() if k != "file_id"} for cited in citations]
    return block


def _arguments(text: str, whole: object) -> dict[str, Any] | None:
    """A call's input, or None unless it is one strict JSON object. With no text, it came whole."""
    try:
        value = _sendable(_STRICT.decode(text) if text else whole, MAX_INPUT_DEPTH)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


_STRICT = json.JSONDecoder(object_pairs_hook=_unique)


def _sendable(value: Any, depth: int = 2 * MAX_INPUT_DEPTH) -> Any:
    """A copy that can be encoded again, or ValueError."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict | list) and not depth:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return {clean_text(key): _sendable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_sendable(item, depth - 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("not a finite number")
    return value
