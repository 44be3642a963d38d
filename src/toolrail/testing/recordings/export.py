"""Turns a journal's conversations into recordings."""

import hmac
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from toolrail.core import events as e
from toolrail.core import fold
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Call, Header, Run, State
from toolrail.core.transcript import text_of
from toolrail.core.vocabulary import THINKING, Block, Decision
from toolrail.errors import AccessError, SetupError
from toolrail.journal import Journal
from toolrail.journal.store import Store
from toolrail.logs import log
from toolrail.privacy import Redactor, placeholders
from toolrail.privacy.vault import public_values
from toolrail.records import output_of
from toolrail.routing.search import NAME as SEARCH
from toolrail.testing.recordings.anonymise import Anonymiser
from toolrail.testing.recordings.files import file_name
from toolrail.testing.recordings.format import (
    AGREES,
    Earlier,
    OutsideEvent,
    RecordedCall,
    RecordedDecision,
    RecordedQuote,
    RecordedReply,
    RecordedRun,
    Recording,
)
from toolrail.tools.schemas import subschemas

_NEVER_TRIED = ("queued", "not_offered", "not_run", "cancelled")
_EXPLAINED = ("error", "unavailable", "timeout", "invalid_arguments", "vetoed", "rate_limited")


class Unrecordable(SetupError):
    """A conversation holds something that a replay could not bring about."""

    def __init__(self, conversation: str, cause: str) -> None:
        super().__init__(f"Conversation {conversation!r} cannot be recorded: {cause}.")


@dataclass
class _Run:
    """A run, with what came by mail before it."""

    run: Run | None = None
    decisions: list[e.Decided] = field(default_factory=list)
    completions: list[str] = field(default_factory=list)
    replies: list[e.Responded] = field(default_factory=list)


def export_consented(
    journal: Journal,
    redactor: Redactor,
    *,
    ids: Sequence[str] | None = None,
    agent: str | None = None,
    limit: int | None = None,
    on_unrecordable: Callable[[Unrecordable], object] = lambda error: log.warning("%s", error),
) -> dict[str, Recording]:
    """By file name, newest first. A conversation in which the model has not had a turn is left out.

    One that cannot be recorded goes to `on_unrecordable`, or is an error if `ids` names it.
    """
    if ids:
        records = [journal.conversation(id) for id in ids]
        if refused := next((record for record in records if record.erased or not record.consent), None):
            cause = "has been erased" if refused.erased else "has no consent to be recorded"
            raise AccessError(f"Conversation {refused.id!r} {cause}.")
    else:
        records = journal.conversations(agents=[agent] if agent else None, consented=True)

    def export(conversation: str) -> tuple[str, Recording] | None:
        try:
            return _export(journal, conversation, redactor)
        except Unrecordable as error:
            if ids:
                raise
            on_unrecordable(error)
            return None

    return dict(islice(filter(None, (export(record.id) for record in records if not record.erased)), limit))


def _export(journal: Journal, conversation: str, redactor: Redactor) -> tuple[str, Recording] | None:
    store = Store(journal)
    snapshot = store.snapshot(conversation)
    header, entries, secrets = snapshot.header, snapshot.entries, snapshot.vault.secrets
    sent = store.prefixes({event.definitions for _, _, event in entries if isinstance(event, e.Configured)})
    state, runs = _fold(entries)
    if state.direct or not any(run.replies for run in runs):
        return None
    if cause := _obstacle(header, state, entries):
        raise Unrecordable(conversation, cause)
    history = [
        message for run in state.runs_by_message.values() if run.message for message in run.message.history
    ]
    recording = Recording(
        agent=header.agent,
        user=header.user,
        data=json.loads(header.data or "null"),
        history=[Earlier(role=message["role"], content=_as_text(message["content"])) for message in history],
        turns=list(_turns(state, runs, _quotes(entries))),
    )
    anonymiser = Anonymiser(
        redactor,
        secrets,
        public=public_values(redactor, _texts(sent)),
        format_words=format_words([tool.get("input_schema", {}) for one in sent for tool in one["tools"]]),
    )
    # Keyed, since an id may be guessable and personal; stable, so that a new export replaces the old one.
    tag = hmac.digest(header.salt.encode(), b"recording", "sha256").hex()[:12]
    return file_name(header.agent, tag), anonymiser.anonymise(recording, conversation=header.id)


def _obstacle(header: Header, state: State, entries: list[e.Entry]) -> str | None:
    if header.parent:
        return f"it is between two agents, within {header.top!r}"
    for _, _, event in entries:
        if isinstance(event, e.StaffSaid | e.HandedBack) or (isinstance(event, e.HandedOver) and event.by):
            return "staff took part in it"
    for call in state.calls.values():
        if call.deferred and (call.reviews or call.outcome == "timeout"):
            return f"the result of {call.tool} did not come in time, and a replay does not wait"
    return None


def format_words(schemas: Sequence[Block]) -> set[str]:
    patterns = (part.get("pattern", "") for schema in schemas for part in subschemas(schema))
    literals = (re.sub(r"\[.*?\]|\\[a-zA-Z]", " ", pattern) for pattern in patterns)
    return {word for text in literals for word in re.findall("[A-Za-z]+", text)}


def _texts(sent: list[Block]) -> Iterator[str]:
    for prefix in sent:
        yield from (block["text"] for block in prefix["system"])
        yield json.dumps(prefix["tools"], ensure_ascii=False).replace("\\n", " ")


def _fold(entries: list[e.Entry]) -> tuple[State, list[_Run]]:
    state, runs, coming = State(), [], _Run()
    for entry in entries:
        event = entry.event
        if isinstance(event, e.Decided) and event.decision != "replaced":  # that one follows from the calls
            coming.decisions.append(event)
        elif isinstance(event, e.CallFinished) and state.calls[event.call].stage.is_in_doubt:
            # A late result, or `verify`, settles an unknown outcome as a person's word would.
            word: Decision = "happened" if STAGES[event.outcome].is_done else "not_happened"
            coming.decisions.append(e.Decided(event.call, "", word))
        elif isinstance(event, e.CallFinished) and state.calls[event.call].stage.waits_for == "result":
            coming.completions.append(event.call)
        fold.apply(state, entry)
        if isinstance(event, e.RunStarted):
            runs.append(replace(coming, run=state.run))
            coming = _Run()
        elif isinstance(event, e.Responded) and event.keep:
            runs[-1].replies.append(event)
    return state, [*runs, coming]


def _quotes(entries: list[e.Entry]) -> dict[str, RecordedQuote]:
    """A call's first quote by its id, and each later one by the id of the request whose yes led to it."""
    found, latest = {}, {}
    for _, _, event in entries:
        if isinstance(event, e.Decided) and event.decision in AGREES:
            latest[event.call] = event.approval
        if isinstance(event, e.Move) and (quote := getattr(event, "quote", None)):
            found[latest.get(event.call, event.call)] = RecordedQuote(**quote)
    return found


def _turns(state: State, runs: list[_Run], quotes: dict[str, RecordedQuote]) -> Iterator[RecordedRun]:
    calls = recorded_calls(state)
    for id, call in calls.items():
        call.quote = quotes.get(id)
    for source in runs:
        run = source.run
        message = run.message if run else None
        decisions = [
            RecordedDecision(
                call=calls[d.call].id,
                decision=d.decision,
                arguments=d.input,
                reason=d.reason,
                quote=quotes.get(d.approval),
            )
            for d in source.decisions
        ]
        if message is None and not (decisions or source.completions):  # it only waited for a rate limit
            continue
        replies = [
            RecordedReply(
                text="" if reply.objection else text_of(reply.content),
                calls=[calls[id] for id in reply.calls if id in calls],
            )
            for reply in source.replies
        ]
        choice = (message.tool_choice if message else None) or {"type": "auto"}
        yield RecordedRun(
            decisions=decisions,
            completions=[calls[id].id for id in source.completions],
            event=OutsideEvent(data=message.outside["data"]) if message and message.outside else None,
            message=_as_text(message.content) if message and message.is_from_user else None,
            tool_choice="auto" if "name" in choice else choice["type"],
            forced_tool=choice.get("name"),
            replies=[reply for reply in replies[:-1] if reply.calls] + replies[-1:],
            status=run.status if run else None,
        )


def recorded_calls(state: State) -> dict[str, RecordedCall]:
    """By the journal's ids, with placeholders. A router's searches are not the agent's behaviour."""
    tried = [
        call
        for call in state.calls.values()
        if (call.outcome not in _NEVER_TRIED or call.started or call.approval)
        and not (state.route and call.tool == SEARCH)
    ]
    return {call.id: _recorded(call, number) for number, call in enumerate(tried, 1)}


def _recorded(call: Call, number: int) -> RecordedCall:
    outcome = "unknown" if call.reviews else call.outcome
    gates = {*call.agreed, call.approval.gate} if call.approval else set()
    recorded = RecordedCall(
        id=number,
        tool=call.shown_name if call.shown_name and not _is_made_of_data(call) else "invented_name",
        arguments=_with_marks(call.input, call.arguments) if not call.edited else call.input,
        gated="approval" in gates,
        asked_user="confirmation" in gates,
        deferred=call.deferred is not None,
        outcome=outcome,
    )
    if (finished := call.finished) and finished.receipt:
        recorded.receipt = RecordedQuote(**finished.receipt)
    if finished and outcome == "ok":
        recorded.result = output_of(finished)
        recorded.partial = bool(finished.blocks) or "\n[Result truncated: " in finished.text[-100:]
    elif finished and outcome == "invalid_result":
        recorded.error = finished.error
    elif finished and outcome in _EXPLAINED:
        recorded.error = finished.text
    return recorded


def _is_made_of_data(call: Call) -> bool:
    """A name that the model made up could hold a phone number or an id."""
    return call.outcome == "unknown_tool" and bool(re.search("[0-9]{3}", call.tool))


def _with_marks(written: Any, validated: Any) -> Any:
    """A short value in a field marked personal is hidden only in the validated arguments."""
    if isinstance(written, dict) and isinstance(validated, dict):
        return {key: _with_marks(value, validated.get(key)) for key, value in written.items()}
    if isinstance(written, list) and isinstance(validated, list) and len(written) == len(validated):
        return list(map(_with_marks, written, validated))
    return validated if isinstance(validated, str) and placeholders.EXACT.fullmatch(validated) else written


def _as_text(content: str | list[Block]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(_block_as_text(block) for block in content if block["type"] not in THINKING)


def _block_as_text(block: Block) -> str:
    """Images and documents cannot be redacted, so they are left out."""
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_use":
            return f"[Called {block.get('name')} with {json.dumps(block.get('input'), ensure_ascii=False)}]"
        case "tool_result":
            return f"[Result: {_as_text(block.get('content', ''))}]"
        case other:
            return f"[{other} left out]"
