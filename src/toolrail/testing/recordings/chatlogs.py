"""Imports chat logs in the format of Anthropic's Messages or OpenAI's Chat Completions."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import pydantic
from pydantic import BaseModel

from toolrail.errors import SetupError
from toolrail.privacy import Redactor
from toolrail.testing.recordings.anonymise import Anonymiser
from toolrail.testing.recordings.files import file_name, is_recording, json_values, parse_recording
from toolrail.testing.recordings.format import (
    Earlier,
    RecordedCall,
    RecordedReply,
    RecordedRun,
    Recording,
    ToolName,
)
from toolrail.tools import InvalidResult, to_json
from toolrail.tools.problems import pydantic_problems, sentence

M = TypeVar("M", bound=BaseModel)

_FAILURE = re.compile(r"(?i)\s*error\b")
"""Tells a failed call where the log has no flag for one."""
_THINKING = ("thinking", "redacted_thinking")


class _Function(BaseModel):
    name: ToolName
    arguments: Any = None


class _ToolCall(BaseModel):
    id: str | None = None
    function: _Function


class _Content(BaseModel):
    type: str
    text: str | None = None
    # Anthropic's calls and results
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Content] | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(f"[{p.type} left out]" if p.text is None else p.text for p in self.content)
        return self.content or ""


class _Log(BaseModel):
    messages: list[_Message]
    user: str | None = None
    metadata: Any = None


def import_file(path: Path, redactor: Redactor) -> Iterator[tuple[str, Recording]]:
    """A file name and a recording for each conversation. A file that is a recording stays as it is."""
    found = [(line, log) for line, value in json_values(path) for log in _split(value)]
    if not found:
        raise SetupError(f"{path} holds no conversation.")
    for number, (line, log) in enumerate(found, 1):
        if is_recording(log) and len(found) == 1:
            yield path.name, parse_recording(log, str(path))
            continue
        try:
            recording = Anonymiser(redactor).anonymise(from_log(log))
        except SetupError as error:
            raise SetupError(f"{path}, line {line}, conversation {number}: {error}") from None
        digest = hashlib.sha256(recording.model_dump_json().encode()).hexdigest()[:6]
        yield file_name(path.stem, f"{number:04}-{digest}"), recording


def _split(value: Any) -> list[Any]:
    """An array holds either the messages of one conversation, or conversations."""
    if isinstance(value, list) and not any(isinstance(item, dict) and "role" in item for item in value):
        return value
    return [value]


def from_log(value: Any) -> Recording:
    """One conversation, with its real values still in it."""
    log = _read(_Log, value if isinstance(value, dict) else {"messages": value}, "The conversation")
    messages = [(index, it) for index, given in enumerate(log.messages) for it in _unpacked(given, index)]
    turns: list[RecordedRun] = []
    history: list[Earlier] = []
    unanswered: list[tuple[str | None, RecordedCall]] = []
    count, last_role = 0, ""
    for index, message in messages:
        if message.role == "user" and message.text.strip():
            _add_message(turns, message.text)
        elif message.role == "assistant":
            asked = _calls(message)
            calls = [(call.id, _call(call.function, count + n)) for n, call in enumerate(asked, 1)]
            # Logs reuse ids, so a result can only answer the latest reply. That may come in several parts.
            unanswered = unanswered + calls if last_role == "assistant" else calls
            count += len(asked)
            if turns:
                reply = RecordedReply(text=message.text, calls=[c for _, c in calls])
                _add_reply(turns[-1], reply, is_continued=last_role == "assistant")
            elif message.text.strip():
                history.append(Earlier(role="assistant", content=message.text))
        elif message.role in ("tool", "function"):
            waiting = next((pair for pair in unanswered if message.tool_call_id in (None, pair[0])), None)
            if waiting is None:
                raise SetupError(f"`messages[{index}]` is a result for no call of the reply before it.")
            unanswered.remove(waiting)
            _answer(waiting[1], message)
        else:
            continue
        last_role = message.role
    if not turns:
        raise SetupError("It has no message from a user.")
    opening = [Earlier(role="user", content="[The chat was opened.]")] if history else []
    user = log.user or (log.metadata.get("user_id") if isinstance(log.metadata, dict) else None)
    return Recording(user=str(user or "").strip() or None, history=opening + history, turns=turns)


def _read(kind: type[M], value: Any, what: str) -> M:
    try:
        return kind.model_validate(value)
    except pydantic.ValidationError as error:
        raise SetupError(sentence(pydantic_problems(error, value), what)) from None


def _unpacked(message: _Message, index: int) -> Iterator[_Message]:
    """Anthropic's format has calls and results inside a message's content. This takes them out."""
    if not isinstance(message.content, list):
        yield message
        return
    calls, rest = list(message.tool_calls or ()), []
    for part in message.content:
        try:
            if part.type == "tool_result":
                result = {"role": "tool", "tool_call_id": part.tool_use_id, "is_error": part.is_error}
                yield _read(_Message, {**result, "content": part.content}, "It")
            elif part.type == "tool_use":
                function = _read(_Function, part.model_dump(include={"name"}, exclude_none=True), "It")
                function.arguments = part.input
                calls.append(_ToolCall(id=part.id, function=function))
            elif part.type not in _THINKING:
                rest.append(part)
        except SetupError as error:
            raise SetupError(f"`messages[{index}]` has a {part.type} that cannot be read: {error}") from None
    yield message.model_copy(update={"content": rest, "tool_calls": calls})


def _calls(message: _Message) -> list[_ToolCall]:
    return [_ToolCall(function=message.function_call)] if message.function_call else message.tool_calls or []


def _add_message(turns: list[RecordedRun], text: str) -> None:
    if turns and not turns[-1].replies:
        turns[-1].message = f"{turns[-1].message}\n\n{text}"
    else:
        turns.append(RecordedRun(message=text))


def _add_reply(turn: RecordedRun, reply: RecordedReply, is_continued: bool) -> None:
    if turn.replies and is_continued:
        before = turn.replies.pop()
        reply.text, reply.calls = f"{before.text}\n\n{reply.text}".strip(), before.calls + reply.calls
    turn.replies.append(reply)
    turn.status = None if reply.calls else "completed"


def _call(function: _Function, id: int) -> RecordedCall:
    """It counts as running until its result is met."""
    arguments = function.arguments or {}
    if isinstance(arguments, str):
        arguments = _structured(arguments)
    return RecordedCall(id=id, tool=function.name, arguments=arguments, outcome="running")


def _answer(call: RecordedCall, result: _Message) -> None:
    text = result.text
    if call.arguments is None:
        call.outcome, call.error = "invalid_arguments", text
    elif result.is_error or (result.is_error is None and _FAILURE.match(text)):
        call.outcome, call.error = "error", text
    else:
        value = _structured(text)
        call.outcome, call.result = "ok", text if value is None else value


def _structured(text: str) -> Any:
    try:
        value = json.loads(text)
        return to_json(value) if isinstance(value, dict | list) else None
    except (ValueError, RecursionError, InvalidResult):
        return None
