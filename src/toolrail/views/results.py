"""A run's result, and the records of its calls and approvals."""

import json
from dataclasses import replace
from typing import Any

from toolrail.claude import Usage
from toolrail.core import receipts, signoffs, steps
from toolrail.core.limits import to_usd
from toolrail.core.state import Call, Header, Run, State
from toolrail.core.transcript import text_of
from toolrail.core.vocabulary import STATUS_OF, Block, Gate
from toolrail.errors import ModelError, NonComplianceError, ToolError
from toolrail.money import from_stored
from toolrail.privacy.restoring import restored
from toolrail.privacy.scrubbing import scrub
from toolrail.privacy.vault import Vault
from toolrail.records import Approval, CallRecord, Result, Verdict, output_of, revealed, utc
from toolrail.tools import InvalidArguments, OutputFormat
from toolrail.views import lines


def copied(value: Any) -> Any:
    """A copy of JSON, so that no listener can change the state."""
    return json.loads(json.dumps(value))


def call_record(header: Header, call: Call) -> CallRecord:
    finished = call.finished
    return CallRecord(
        id=call.id,
        time=utc(call.at),
        agent=header.agent,
        user=header.user,
        conversation=header.id,
        name=call.shown_name,
        arguments=copied(call.arguments),
        outcome=call.outcome,
        output=output_of(finished),
        error=call.cause,
        attempts=call.attempts,
        latency_ms=finished.latency_ms if finished else None,
        decided_by=call.decision.by if call.decision else None,
        resolved_by=call.resolved_by,
        response_id=call.response_id,
        request_id=call.request_id,
        verdicts=tuple(Verdict(**verdict) for verdict in call.verdicts),
    )


def waiting_record(header: Header, call: Call) -> Approval:
    """The approval or the review that a call waits for."""
    gate = call.approval if call.stage.is_yet_to_start else None
    cause = call.finished.error if call.finished else None
    return Approval(
        id=gate.approval if gate else call.review,
        kind=gate.gate if gate else "review",
        state="pending",
        call_id=call.id,
        conversation=header.id,
        agent=header.agent,
        user=header.user,
        tool=call.tool,
        arguments=copied(call.arguments),
        summary=gate.summary if gate else cause or "",
        created_at=utc(call.held_at),
        expires_at=utc(gate.expires_at) if gate else None,
        cause=gate.cause if gate else None,
        quote=from_stored(call.quote),
        earlier_quote=from_stored(gate.earlier_quote) if gate else None,
        signed_by=tuple(call.signed_by) if gate else (),
        missing=signoffs.missing(gate.signoffs, call.signed_by) if gate else None,
    )


def confirmation_record(header: Header, call: Call, vault: Vault) -> Approval:
    """With real values, since the user must see exactly what they agree to."""
    return revealed(waiting_record(header, call), vault.reveal)


def result(
    header: Header,
    state: State,
    run: Run,
    vault: Vault,
    output: OutputFormat[Any] | None,
    reword: lines.Reword | None,
) -> Result[Any]:
    """The result of a run that has ended. If it ended in an error, that is raised."""
    notice = lines.notice(state, run, header, reword, vault.display)
    if run.ended is None or run.status is None:
        error = _failure(run)
        error.notice = notice
        raise error
    return Result(
        status=run.status,
        reason=run.ended.reason,
        text=vault.display(_last_words(run)),
        output=_output(run, vault, output),
        calls=[call_record(header, call) for call in run.calls],
        approvals=[waiting_record(header, call) for call in waiting_for(state, "approval")],
        usage=Usage(**run.usage),
        cost=None if run.cost is None else to_usd(run.cost),
        conversation=header.id,
        confirmations=[
            confirmation_record(header, call, vault) for call in waiting_for(state, "confirmation")
        ],
        replies=[vault.display(text) for text in run.said],
        notice=notice,
        receipts=[lines.receipt(it, header, reword, vault.display) for it in receipts.of_run(state, run)],
    )


def _last_words(run: Run) -> str:
    """A run that Claude hands over has no final reply, so what it said before that counts."""
    return run.said[-1] if run.status == "with_staff" and run.said else text_of(run.reply)


def as_children_stand(ended: Result[Any], state: State, run: Run) -> Result[Any]:
    """A child may have gone from one wait to another since the run ended."""
    if ended.reason not in steps.WAITS:
        return ended
    reason = steps.awaited(state, run.calls)
    return replace(ended, reason=reason, status=STATUS_OF[reason] if reason else "completed")


def waiting_for(state: State, gate: Gate) -> list[Call]:
    return [call for call in state.held.values() if call.stage.waits_for == gate]


def _failure(run: Run) -> ModelError:
    if run.ended is None:
        assert run.paused is not None
        return ModelError(run.paused.error, cause=run.paused.cause)
    if run.ended.failure == "model":
        return ModelError(run.ended.error, cause=run.ended.cause)
    if run.choice is None:
        return NonComplianceError(
            "Claude's answers kept failing the `output` type. Loosen it, or explain it."
        )
    wanted = run.choice.get("name", run.choice["type"])
    return NonComplianceError(
        f"Claude kept ignoring tool_choice={wanted!r}. Say in the message why it applies."
    )


def _output(run: Run, vault: Vault, output: OutputFormat[Any] | None) -> Any:
    if output is None:
        return None
    try:
        return parse_output(run.reply, vault, output)
    except ToolError as error:
        if run.status == "completed":  # another process drove the run, and knew only the schema
            raise NonComplianceError(
                f"Claude's answer fails the `output` type. {scrub(vault, error)}"
            ) from None
        return None


def parse_output(reply: list[Block], vault: Vault, output: OutputFormat[Any] | None) -> Any:
    """Reads a final answer as the `output` type. Raises a `ToolError` with a sentence for Claude."""
    texts = [block["text"] for block in reply if block["type"] == "text" and block["text"].strip()]
    answer = texts[-1].strip().removeprefix("```json").strip("`") if texts else ""
    try:
        value = json.loads(answer)
    except (ValueError, RecursionError):
        raise InvalidArguments("It is not JSON.") from None
    return vault.restore(value) if output is None else restored(vault, value, output.parse)
