"""Sends arguments down the guarded path, and says what became of them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import toolrail
from toolrail.agent import Agent
from toolrail.core.state import Call
from toolrail.internals import host
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.conversations import Sender
from toolrail.runtime import intake

Stage = Literal["check", "tool", "result", "timeout"]

_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_OURS = tuple(str(Path(toolrail.__file__).with_name(name)) for name in ("driver", "tools"))
_LIBRARY = re.compile(r"[/\\](site-packages|[Ll]ib[/\\]python[\d.]*)[/\\]|^<")
_FIELD = re.compile(r"`[^`]+`")

_heard: ContextVar[list[str] | None] = ContextVar("toolrail_fuzz_log", default=None)


class ProbeFailure(NamedTuple):
    """Where and how a call went wrong."""

    stage: Stage
    error: str
    place: str | None

    @property
    def identity(self) -> tuple[object, ...]:
        """The same for two inputs that meet one fault, though the error's text may quote them."""
        if self.stage == "result":
            return self.stage, *(re.sub(r"\d+", "", field) for field in _FIELD.findall(self.error)[:1])
        return self.stage, self.error.partition(":")[0], self.place


class Probe(NamedTuple):
    """One call with generated arguments, and what came of it."""

    arguments: Any
    outcome: str
    started: bool
    failure: ProbeFailure | None


async def probe(sandbox: Agent, tool: str, arguments: Any, sender: Sender) -> Probe:
    """In a conversation of its own, so that no budget, repeat or block carries over from the last one."""
    runtime = host(sandbox)
    message = intake.direct_call(tool, arguments, user=sender.user, conversation=new_id("conv"))
    with overheard() as log:
        call = await runtime.call(replace(message, sender=sender))
        for gate in ("confirmation", "approval"):  # a yes reads the arguments back from the journal
            if call.stage.waits_for != gate:
                continue
            if gate == "confirmation":
                await runtime.answer(call.id, "confirmed", user=sender.user)
            else:
                await runtime.decide(call.id, "approved", by="fuzz")
            await runtime.advance(message.conversation, call=call.id)
            call = (await runtime.snapshot(message.conversation)).state.calls[call.id]
    return Probe(arguments, call.outcome, call.started is not None, failure_of(call, log))


def failure_of(call: Call, log: list[str]) -> ProbeFailure | None:
    """A `ToolError` is an answer and an upstream that is down is no fault of the input."""
    finished = call.finished
    if finished is None:
        return None
    if call.outcome == "timeout":
        return ProbeFailure("timeout", finished.text, None)
    if finished.error is None or call.outcome == "unavailable":
        return None
    if call.outcome == "invalid_result":
        return ProbeFailure("result", finished.error, None)
    trace = "\n".join(line for line in log if call.id in line)
    return ProbeFailure("tool" if call.started else "check", finished.error, _raised_at(trace))


def _raised_at(trace: str) -> str | None:
    """The innermost frame of the application's, or failing that of a library's."""
    frames = [frame for frame in _FRAME.findall(trace) if not frame[0].startswith(_OURS)]
    frames = [frame for frame in frames if not _LIBRARY.search(frame[0])] or frames
    return "{}:{} in {}".format(*frames[-1]) if frames else None


@contextmanager
def overheard() -> Iterator[list[str]]:
    """Takes this task's records out of toolrail's log. Only they have the tracebacks."""
    logging.getLogger("toolrail").addFilter(_divert)
    lines: list[str] = []
    token = _heard.set(lines)
    try:
        yield lines
    finally:
        _heard.reset(token)


def _divert(record: logging.LogRecord) -> bool:
    if (lines := _heard.get()) is not None:
        lines.append(record.getMessage())
    return lines is None
