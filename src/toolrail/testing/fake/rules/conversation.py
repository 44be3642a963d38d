"""Rules for how messages follow one another."""

from collections.abc import Container
from typing import NamedTuple

from toolrail.testing.fake.models import Model
from toolrail.testing.fake.prompt import blocks_of
from toolrail.testing.fake.rules.blocks import check_block, check_message
from toolrail.testing.fake.thinking import SIGNED_FIELD
from toolrail.testing.fake.wire import Json, Refusal

MAX_MESSAGES = 100_000


class Speech(NamedTuple):
    """Neighbouring messages of one role, which the API reads as one."""

    path: str
    role: str
    blocks: list[Json]


def check_conversation(request: Json, model: Model, paused: Container[Json]) -> None:
    """`paused` has the last blocks of replies that stopped with `pause_turn`."""
    for i, block in enumerate(blocks_of(request.get("system") or None)):
        check_block(block, "system prompt", f"system.{i}")
    turns = _turns(request["messages"])
    can_wait = any(str(tool.get("type")).startswith("wait_") for tool in request.get("tools", []))
    pairing = _Pairing(can_wait)
    for i, turn in enumerate(turns):
        pairing.read(turn)
        if turn.role == "assistant" and turn.blocks[-1]["type"] in SIGNED_FIELD:
            raise Refusal(f"{turn.path}: the final block of an assistant message cannot be `thinking`")
        if turn.role == "system":
            _check_system_turn(turns, i, model)
    pairing.require_answers()
    last = turns[-1]
    if last.role == "assistant" and not model.prefill:
        resumes = last.blocks[-1] in paused or any(map(_is_server_call, last.blocks))
        if not resumes:
            raise Refusal("This model does not support assistant message prefill. End with a user message.")


def _turns(messages: list[Json]) -> list[Speech]:
    if not 1 <= len(messages) <= MAX_MESSAGES:
        raise Refusal(f"messages: there must be between 1 and {MAX_MESSAGES}")
    turns: list[Speech] = []
    for i, message in enumerate(messages):
        check_message(message, f"messages.{i}")
        if not turns or turns[-1].role != message["role"]:
            turns.append(Speech(f"messages.{i}", message["role"], []))
        turns[-1].blocks.extend(blocks_of(message["content"]))
    return turns


def _check_system_turn(turns: list[Speech], i: int, model: Model) -> None:
    turn = turns[i]
    after_input = i > 0 and (turns[i - 1].role == "user" or "tool_use_id" in turns[i - 1].blocks[-1])
    if not after_input or (i + 1 < len(turns) and turns[i + 1].role != "assistant"):
        raise Refusal(f"{turn.path}: a system message goes after a user's, and last or before an assistant's")
    if not model.tool_changes and any(block["type"] != "text" for block in turn.blocks):
        raise Refusal(f"{turn.path}: this model does not support adding or removing tools in a conversation")


def _is_server_call(block: Json) -> bool:
    return block["type"] in ("server_tool_use", "mcp_tool_use")


class _Pairing:
    def __init__(self, can_wait: bool) -> None:
        self._can_wait = can_wait
        self._seen: set[str] = set()
        self._unanswered: dict[str, str] = {}  # id to path
        self._running: set[str] = set()
        self._open_on_server = 0

    def read(self, turn: Speech) -> None:
        if turn.role == "user":
            self._read_results(turn)
        self.require_answers()
        if turn.role == "assistant":
            self._read_calls(turn)

    def require_answers(self) -> None:
        if self._unanswered:
            raise Refusal(
                f"{min(self._unanswered.values())}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(self._unanswered)}"
            )

    def _read_calls(self, turn: Speech) -> None:
        for block in turn.blocks:
            if block["type"] == "tool_use":
                if block["id"] in self._seen:
                    raise Refusal(f"{turn.path}: `tool_use` ids must be unique: {block['id']}")
                self._seen.add(block["id"])
                self._unanswered[block["id"]] = turn.path
            elif _is_server_call(block):
                self._open_on_server += 1
            elif "tool_use_id" in block:
                self._open_on_server = max(0, self._open_on_server - 1)

    def _read_results(self, turn: Speech) -> None:
        results = [block for block in turn.blocks if block["type"] == "tool_result"]
        for result in results:
            call = result["tool_use_id"]
            if not self._unanswered.pop(call, None) and call not in self._running:
                raise Refusal(
                    f"{turn.path}: unexpected `tool_use_id` found in `tool_result` blocks: {call}. "
                    "Each call in the previous message takes exactly one result."
                )
            self._running.discard(call)
            if result.get("status") == "running":
                if not self._can_wait:
                    raise Refusal(f"{turn.path}: a `running` result needs the wait tool among the tools")
                self._running.add(call)
        if any(block["type"] != "tool_result" for block in turn.blocks[: len(results)]):
            raise Refusal(f"{turn.path}: `tool_result` blocks must come before any other content")
        if self._open_on_server and len(results) < len(turn.blocks):
            raise Refusal(f"{turn.path}: only results can follow a server call that is still open")
