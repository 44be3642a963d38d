"""What to do with a reply: every stop reason, as a table."""

from typing import Literal, NamedTuple

from toolrail.core import prompts
from toolrail.core.state import Run
from toolrail.core.transcript import text_of
from toolrail.core.vocabulary import SERVER_CALLS, Block, Failure, Reason

RETRIES = 2
"""How often in a row an unusable reply is asked for again."""


class Reaction(NamedTuple):
    """Whether a reply enters the transcript, and what the run does then."""

    keep: bool
    then: Literal["continue", "retry", "grow", "end"]
    reason: Reason | None = None
    failure: Failure | None = None
    instruction: str | None = None

    @property
    def is_final_answer(self) -> bool:
        return self.keep and self.then == "end" and not (self.reason or self.failure)


def judge(
    run: Run, stop: str, content: list[Block], *, clipped_by: Reason | None, can_grow: bool
) -> Reaction:
    """Decides what to do with a reply. Only a kept reply that continues has its calls run."""
    calls = any(block["type"] == "tool_use" for block in content)
    plain_text = bool(text_of(content).strip()) and not calls
    match stop:
        case "refusal":
            return Reaction(False, "end", "refusal")
        case "max_tokens":
            usable = plain_text and _complies(run.choice, content)
            if usable or clipped_by or not can_grow or run.retries >= RETRIES:
                return Reaction(usable, "end", clipped_by or "max_tokens")
            return Reaction(False, "grow")
        case "schema_enforcement_failed":
            return _again(run, Reaction(False, "end", "schema_enforcement_failed"))
        case "model_context_window_exceeded":
            return Reaction(plain_text, "end", "context_window")
        case "tool_use" | "end_turn" | "stop_sequence" | "pause_turn" | "compaction":
            return _complete(run, stop, content, calls=calls)
        case _:
            return Reaction(plain_text, "end", "unknown_stop_reason")


def _complete(run: Run, stop: str, content: list[Block], *, calls: bool) -> Reaction:
    if not _complies(run.choice, content):
        return _again(run, Reaction(False, "end", failure="compliance"))
    paused = stop in ("pause_turn", "compaction")
    if not content or not (calls or paused or text_of(content).strip()):
        return _again(run, Reaction(False, "end", "empty_reply"), prompts.EMPTY_REPLY)
    if run.closing:
        return Reaction(True, "end")
    if calls and stop != "tool_use":
        return Reaction(True, "end", "call_not_run")
    return Reaction(True, "continue" if calls or paused else "end")


def reject_output(run: Run, problem: str) -> Reaction:
    """The answer stays in the transcript, so that Claude can see what to correct."""
    return _again(run, Reaction(True, "end", failure="compliance"), prompts.bad_output(problem))


def reject_draft(run: Run, draft: str, objection: str) -> Reaction:
    """The reply leaves the transcript, so its calls do not run, and Claude never takes it for said."""
    return _again(run, Reaction(False, "end"), prompts.dropped_draft(draft, objection))


def _again(run: Run, giving_up: Reaction, instruction: str | None = None) -> Reaction:
    if run.retries >= RETRIES:
        return giving_up
    return Reaction(giving_up.keep, "retry", instruction=instruction)


def _complies(choice: Block | None, content: list[Block]) -> bool:
    if choice is None:
        return True
    names = {block["name"] for block in content if block["type"] in ("tool_use", *SERVER_CALLS)}
    if choice["type"] == "tool":
        return names == {choice["name"]}
    return bool(names) if choice["type"] == "any" else not names
