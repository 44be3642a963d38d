"""A conversation as people read it. It needs no agent, and takes nothing from a run in progress."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import groupby

from toolrail.claude import Usage
from toolrail.core import events as e
from toolrail.core import fold
from toolrail.core.limits import to_usd
from toolrail.core.state import Call, State
from toolrail.core.transcript import SERVER_CALLS, text_of
from toolrail.core.vocabulary import Block
from toolrail.journal import conversations
from toolrail.journal import moments as m
from toolrail.journal.queries import Journal, database_of
from toolrail.privacy import Redactor
from toolrail.privacy.vault import Entry, Vault
from toolrail.records import Approval, CallRecord, ConversationRecord, output_of, utc


@dataclass(frozen=True)
class Timeline:
    conversation: ConversationRecord
    moments: tuple[m.Moment, ...]
    """In order. Of an erased conversation, only the turns and who was asked remain, without content."""
    calls: tuple[CallRecord, ...]
    """As they stand now."""
    usage: Usage

    def written_since(self, approval: Approval) -> list[m.Message]:
        """What the customer has written since Claude made that call, or has written and is still unread."""
        asked = next(call.time for call in self.calls if call.id == approval.call_id)
        return [it for it in self.moments if isinstance(it, m.Message) and (it.waiting or it.time > asked)]


def timeline(
    journal: Journal, conversation_id: str, *, reveal: bool = False, redactor: Redactor | None = None
) -> Timeline:
    """`reveal` puts real values into the user's messages and the approvals, for a reviewer.

    `redactor` is the agent's, if it has rules of its own by which Claude's text should be masked.
    """
    record = journal.conversation(conversation_id)
    if record.erased:
        return _erased(journal, record)
    # In this order, whatever one read mentions is found by the next, even while a run goes on.
    with database_of(journal).reading() as connection:
        vault = Vault(redactor or Redactor(), conversations.find(connection, record.id).salt)
        mail = conversations.mail(connection, record.id)
        entries = conversations.entries(connection, record.id)
        vault.load(map(Entry._make, conversations.load_secrets(connection, record.id)))
    calls = journal.calls(conversation=record.id)
    approvals = journal.approvals(conversation=record.id, pending=False, reveal=reveal)
    moments = list(_Story(entries, calls, approvals, vault).tell(mail))
    if reveal:
        moments = [replace(it, text=vault.reveal(it.text)) if it.kind == "message" else it for it in moments]
    usage = sum((it.usage for it in moments if isinstance(it, m.Reply | m.Request)), Usage())
    return Timeline(record, tuple(moments), tuple(calls), usage)


def _erased(journal: Journal, record: ConversationRecord) -> Timeline:
    calls = journal.calls(conversation=record.id)
    moments: list[m.Moment] = [m.Turn(at, tuple(turn)) for at, turn in groupby(calls, lambda call: call.time)]
    moments += [m.Asked(it.created_at, it) for it in journal.approvals(conversation=record.id, pending=False)]
    return Timeline(record, tuple(sorted(moments, key=lambda it: it.time)), tuple(calls), Usage())


class _Story:
    """Tells events with hindsight: `final` is the state after the last, and `state` the one so far."""

    def __init__(
        self, entries: list[e.Entry], calls: list[CallRecord], approvals: list[Approval], vault: Vault
    ) -> None:
        self.entries, self.vault = entries, vault
        self.calls = {call.id: call for call in calls}
        self.approvals = {approval.id: approval for approval in approvals}
        self.state, self.final = State(), State()
        self.requested_at = 0.0
        for entry in entries:
            fold.apply(self.final, entry)

    def tell(self, mail: list[e.Entry]) -> Iterator[m.Moment]:
        for index, entry in enumerate(self.entries):
            following = self.entries[index + 1].event if index + 1 < len(self.entries) else None
            yield from self._before(entry.at, entry.event, following)
            yield from self._after(entry.at, entry.event, fold.apply(self.state, entry))
        told = [entry.event for entry in self.entries] if mail else []
        for _, at, event in mail:
            if event not in told:
                told.append(event)
                yield from self._posted(at, event, waiting=True)

    def _posted(self, at: float, event: e.Event, *, waiting: bool) -> Iterator[m.Moment]:
        match event:
            case e.Received(direct=None) if not (waiting and self.final.knows(event.message)):
                for earlier in event.history:
                    said = self._message(at, earlier["content"])
                    yield replace(said, role=earlier["role"], history=True)
                waiting = waiting or event.message in self.final.waiting
                yield replace(self._message(at, event.content), waiting=waiting)
            case e.Decided():
                tool = self.calls[event.call].name
                verdict = (event.decision, event.by, event.reason, event.arguments)
                yield m.Decided(utc(at), event.approval, event.call, tool, *verdict, waiting)
            case e.CallFinished() if event.call in self.state.calls:
                if self.state.calls[event.call].answer is not None:
                    yield m.Finished(utc(at), self._as_of(event), event.late)

    def _before(self, at: float, event: e.Event, following: e.Event | None) -> Iterator[m.Moment]:
        time, request = utc(at), self.state.request
        match event:
            case e.Received() | e.Decided() | e.CallFinished():
                yield from self._posted(at, event, waiting=False)
            case e.Requested():
                self.requested_at = at
            case e.Responded() if request:
                yield self._reply(at, event, request)
            case e.Settled() if request:
                retried = isinstance(following, e.Requested) and event.error is not None
                cost = event.cost if event.usage is not None else request.cost if event.lost else 0
                usage = Usage(**event.usage or {})
                yield m.Request(time, request.purpose, request.model, event.error, retried, usage, _usd(cost))
            case e.Routed():
                yield m.Routed(time, event.by, event.model, tuple(event.tools), tuple(event.groups))
            case e.Configured() if self.state.definitions not in (None, event.definitions):
                yield m.Note(time, "The system prompt or the tools have changed.")
            case e.Withdrawn():
                yield m.Note(time, "The last input is withdrawn, so Claude will not read it.")
            case e.Closing():
                yield m.Note(time, f"A limit is reached ({event.reason}); Claude must answer without tools.")
            case e.Postponed():
                until = f"{utc(event.until):%Y-%m-%d %H:%M:%S} UTC"
                yield m.Note(time, f"{self.calls[event.call].name} waits for its rate limit until {until}.")
            case e.Paused():
                yield m.Note(time, f"The run is paused: {event.error}")

    def _after(self, at: float, event: e.Event, changed: list[Call]) -> Iterator[m.Moment]:
        match event:
            case e.Responded() | e.RunStarted() if changed:
                yield m.Turn(utc(at), tuple(self._as_answered(call.id) for call in changed))
            case e.ApprovalRequested():
                yield m.Asked(utc(at), self.approvals[event.approval])
            case e.CallFinished(outcome="unknown") if changed[0].review in self.approvals:
                yield m.Asked(utc(at), self.approvals[changed[0].review])
            case e.RunEnded() if run := self.state.last_run:
                error = event.error or ("Claude would not comply." if event.failure else None)
                yield m.Ended(utc(at), run.status, event.reason, error, Usage(**run.usage), _usd(run.cost))

    def _message(self, at: float, content: list[Block]) -> m.Message:
        texts = [block["text"] for block in content if block["type"] == "text"]
        others = tuple(block["type"] for block in content if block["type"] != "text")
        return m.Message(utc(at), "\n".join(texts), others)

    def _reply(self, at: float, event: e.Responded, request: e.Requested) -> m.Reply:
        thoughts = [block.get("thinking") for block in event.content if block["type"] == "thinking"]
        return m.Reply(
            time=utc(at),
            text=self.vault.mask(text_of(event.content)),
            thinking=self.vault.mask("\n".join(filter(None, thoughts))),
            server_tools=tuple(block["name"] for block in event.content if block["type"] in SERVER_CALLS),
            dropped=not event.keep,
            stop_reason=event.stop_reason,
            model=request.model,
            usage=Usage(**event.usage),
            cost=_usd(event.cost),
            latency_ms=(at - self.requested_at) * 1000,
            response_id=event.response_id,
            request_id=event.request_id,
        )

    def _as_answered(self, id: str) -> CallRecord:
        call = self.final.calls[id]
        if call.answer is None:
            return self.calls[id]
        record = replace(self._as_of(call.answer), decided_by=None, resolved_by=None)
        if call.answer.outcome == "pending_approval" and call.approval:
            return replace(record, arguments=call.approval.arguments)
        return record

    def _as_of(self, finished: e.CallFinished) -> CallRecord:
        return replace(
            self.calls[finished.call],
            outcome=finished.outcome,
            output=output_of(finished),
            error=finished.cause,
            attempts=finished.attempts,
            latency_ms=finished.latency_ms,
        )


def _usd(cost: int | None) -> Decimal | None:
    return None if cost is None else to_usd(cost)
