"""What to do with a reply: every stop reason, as a table."""

from typing import Literal, NamedTuple

from toolrail.core import words
from toolrail.core.state import Run
from toolrail.core.transcript import SERVER_CALLS, text_of
from toolrail.core.vocabulary import Block, Failure, Reason

RETRIES = 2
"""How often in a row an unusable reply is asked for again."""


class Verdict(NamedTuple):
    keep: bool
    then: Literal["continue", "retry", "grow", "end"]
    reason: Reason | None = None
    failure: Failure | None = None
    instruction: str | None = None


def judge(run: Run, stop: str, content: list[Block], *, clipped_by: Reason | None, can_grow: bool) -> Verdict:
    """Only a kept reply that continues has its calls run."""
    calls = any(block["type"] == "tool_use" for block in content)
    plain_text = bool(text_of(content).strip()) and not calls
    match stop:
        case "refusal":
            return Verdict(False, "end", "refusal")
        case "max_tokens":
            usable = plain_text and _complies(run.choice, content)
            if usable or clipped_by or not can_grow or run.retries >= RETRIES:
                return Verdict(usable, "end", clipped_by or "max_tokens")
            return Verdict(False, "grow")
        case "schema_enforcement_failed":
            return _again(run, Verdict(False, "end", "schema_enforcement_failed"))
        case "model_context_window_exceeded":
            return Verdict(plain_text, "end", "context_window")
        case "tool_use" | "end_turn" | "stop_sequence" | "pause_turn" | "compaction":
            return _complete(run, stop, content, calls=calls)
        case _:
            return Verdict(plain_text, "end", "unknown_stop_reason")


def _complete(run: Run, stop: str, content: list[Block], *, calls: bool) -> Verdict:
    if not _complies(run.choice, content):
        return _again(run, Verdict(False, "end", failure="compliance"))
    paused = stop in ("pause_turn", "compaction")
    if not content or not (calls or paused or text_of(content).strip()):
        return _again(run, Verdict(False, "end", "empty_reply"), words.EMPTY_REPLY)
    goes_on = stop == "tool_use" if calls else paused
    return Verdict(True, "continue" if goes_on and not run.closing else "end")


def reject_output(run: Run, problem: str) -> Verdict:
    """The answer stays in the transcript, so that Claude can see what to correct."""
    return _again(run, Verdict(True, "end", failure="compliance"), words.bad_output(problem))


def _again(run: Run, giving_up: Verdict, instruction: str | None = None) -> Verdict:
    if run.retries >= RETRIES:
        return giving_up
    return Verdict(giving_up.keep, "retry", instruction=instruction)


def _complies(choice: Block | None, content: list[Block]) -> bool:
    if choice is None:
        return True
    names = {block["name"] for block in content if block["type"] in ("tool_use", *SERVER_CALLS)}
    if choice["type"] == "tool":
        return names == {choice["name"]}
    return bool(names) if choice["type"] == "any" else not names
