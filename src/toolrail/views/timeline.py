"""A conversation as people read it. It needs no agent, and takes nothing from a run in progress."""

import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import groupby, zip_longest

from toolrail.claude import Usage
from toolrail.core import events as e
from toolrail.core import fold, signoffs
from toolrail.core.lifecycle import STAGES
from toolrail.core.limits import to_usd
from toolrail.core.quotations import files_of, with_quotations
from toolrail.core.state import Call, State
from toolrail.core.transcript import text_of
from toolrail.core.vocabulary import SERVER_CALLS, Block
from toolrail.display import count
from toolrail.money import Quote, from_stored
from toolrail.records import Approval, CallRecord, ConversationRecord, Verdict, output_of, utc
from toolrail.views import moments as m
from toolrail.views.snapshot import Snapshot

_WHY_SHORTER: dict[e.Shortening, str] = {
    "size": "the conversation had grown long",
    "limit": "a run's cap could not pay for all of it",
    "too_long": "the API found it too long",
    "asked": "the application asked for it",
    "media": "the API could not take an image or a document",
    "refused": "the API refused it as it was",
}


@dataclass(frozen=True)
class Timeline:
    """A conversation, moment by moment."""

    conversation: ConversationRecord
    """Its cost includes that of the agents that it used as tools, as `usage` does."""
    moments: tuple[m.Moment, ...]
    """In order. Of an erased conversation, only the turns and who was asked remain, without content."""
    calls: tuple[CallRecord, ...]
    """As they stand now."""
    usage: Usage
    parent: str | None = None
    """The conversation whose agent uses this one's as a tool."""
    quotes: Mapping[str, Quote] = field(default_factory=dict)
    """By call: what it has done, or else what it was to do."""


def timeline(
    record: ConversationRecord,
    snapshot: Snapshot,
    calls: list[CallRecord],
    approvals: list[Approval],
    children: Sequence[Timeline],
) -> Timeline:
    """Tells a conversation. `calls` and `approvals` are as the log has them now.

    Of the agents that it uses as tools, it also tells what people were asked, and what came of that.
    """
    of_people = m.AskedMoment | m.SignedMoment | m.DecidedMoment | m.FinishedMoment
    below = [[it for it in child.moments if isinstance(it, of_people)] for child in children]
    own = _Story(snapshot, calls, approvals).tell()
    moments = tuple(heapq.merge(own, *below, key=lambda it: it.time))
    paid_for = m.ReplyMoment | m.RequestMoment | m.ChildMoment
    usage = sum((it.usage for it in moments if isinstance(it, paid_for)), Usage())
    costs = [record.cost, *(it.cost for it in moments if isinstance(it, m.ChildMoment))]
    record = replace(record, cost=None if None in costs else sum(filter(None, costs), Decimal(0)))
    quotes = {id: quote for id, call in snapshot.state.calls.items() if (quote := from_stored(call.receipt))}
    quotes |= {id: quote for child in children for id, quote in child.quotes.items()}
    return Timeline(record, moments, tuple(calls), usage, snapshot.header.parent, quotes)


def erased_timeline(
    record: ConversationRecord, calls: list[CallRecord], approvals: list[Approval]
) -> Timeline:
    moments: list[m.Moment] = [
        m.TurnMoment(at, tuple(turn)) for at, turn in groupby(calls, lambda call: call.time)
    ]
    moments += [m.AskedMoment(it.created_at, it) for it in approvals]
    return Timeline(record, tuple(sorted(moments, key=lambda it: it.time)), tuple(calls), Usage())


class _Story:
    """Tells events with hindsight: `final` is the state after the last, and `state` the one so far."""

    def __init__(self, snapshot: Snapshot, calls: list[CallRecord], approvals: list[Approval]) -> None:
        self.entries, self.mail, self.vault = snapshot.entries, snapshot.mail, snapshot.vault
        self.calls = {call.id: call for call in calls}
        self.approvals = {approval.id: approval for approval in approvals}
        self.state, self.final = State(), snapshot.state
        self.requested_at = 0.0
        self.signed: dict[str, list[str]] = {}
        reports = (event for _, _, event in self.entries if isinstance(event, e.ChildReported))
        self.untold_runs = {(report.child, report.run): report for report in reports}
        """The last report of each run of a child."""

    def tell(self) -> Iterator[m.Moment]:
        for entry, following in zip_longest(self.entries, self.entries[1:]):
            yield from self._before(entry.at, entry.event, following and following.event)
            yield from self._after(entry.at, entry.event, fold.apply(self.state, entry))
        for _, at, event in self.mail:
            yield from self._posted(at, event, waiting=True)

    def _posted(self, at: float, event: e.Event, *, waiting: bool) -> Iterator[m.Moment]:
        match event:
            case e.Received(outside={"data": data}):
                yield m.NotifiedMoment(utc(at), data, waiting)
            case e.Received(direct=None):
                for earlier in event.history:
                    said = self._message(at, earlier["content"])
                    yield replace(said, role=earlier["role"], history=True)
                waiting = waiting or event.message in self.final.waiting
                said = replace(self._message(at, event.content), waiting=waiting, message_id=event.message)
                yield said if event.delegated is None else replace(said, role="parent")
            case e.StaffSaid():
                yield m.MessageMoment(utc(at), event.text, role="staff", by=event.by)
            case e.HandedOver():
                yield m.HandoverMoment(utc(at), "staff", event.by, event.reason)
            case e.HandedBack():
                yield m.HandoverMoment(utc(at), "claude", event.by)
            case e.Signed() if asked := self.state.calls[event.call].approval:
                (signed := self.signed.setdefault(event.approval, [*asked.signed_by])).append(event.by)
                missing = signoffs.missing(asked.signoffs, signed) or ""
                yield m.SignedMoment(utc(at), event.approval, self.calls[event.call].name, event.by, missing)
            case e.Decided():
                call = self.calls[event.call]
                verdict = (event.decision, event.by, event.reason, event.arguments)
                subject = self._subject(event)
                yield m.DecidedMoment(
                    utc(at), event.approval, call.id, call.name, *verdict, waiting, subject, call.conversation
                )
            case e.CallFinished() if event.call in self.state.calls:
                if self.state.calls[event.call].answer is not None:
                    yield m.FinishedMoment(utc(at), self._as_of(event), event.late, event.by)

    def _before(self, at: float, event: e.Event, following: e.Event | None) -> Iterator[m.Moment]:
        time, request = utc(at), self.state.request
        match event:
            case e.Requested():
                self.requested_at = at
            case e.Responded() if request:
                yield self._reply(at, event, request)
            case e.Settled() if request:
                retried = isinstance(following, e.Requested) and event.error is not None
                cost = event.cost if event.usage is not None else request.cost if event.lost else 0
                usage = Usage(**event.usage or {})
                estimated = event.estimated or (event.lost and event.usage is None)
                yield m.RequestMoment(
                    time, request.purpose, request.model, event.error, retried, usage, _usd(cost), estimated
                )
            case e.Routed():
                yield m.RoutedMoment(time, event.by, event.model, tuple(event.tools), tuple(event.groups))
            case e.Judged():
                verdicts = tuple(Verdict(**verdict) for verdict in event.verdicts)
                yield m.JudgedMoment(time, event.call, self.calls[event.call].name, verdicts)
            case e.CallDeferred():
                expires_at = None if event.expires_at is None else utc(event.expires_at)
                yield m.DeferredMoment(time, event.call, self.calls[event.call].name, expires_at)
            case e.ChildReported() if last := self.untold_runs.pop((event.child, event.run), None):
                yield m.ChildMoment(time, event.child, Usage(**last.usage), _usd(last.cost))
            case e.Compacted():
                summary = self.vault.mask(event.summary) if event.summarised else None
                yield m.CompactedMoment(time, _shortening(event), summary)
            case _ if note := self._note(event):
                yield m.NoteMoment(time, note)
            case _:
                yield from self._posted(at, event, waiting=False)

    def _note(self, event: e.Event) -> str | None:
        """A sentence for an event that needs no more than that."""
        match event:
            case e.Configured() if self.state.definitions not in (None, event.definitions):
                return "The system prompt or the tools have changed."
            case e.Withdrawn():
                return self._withdrawal(event)
            case e.Closing():
                return f"A limit is reached ({event.reason}); Claude must answer without tools."
            case e.Postponed() if event.until:
                wait = f"{self.calls[event.call].name} waits until {_stamp(event.until)}"
                return f"{wait}: {event.cause}" if event.cause else f"{wait} for its rate limit."
            case e.Reread():
                read = f"{event.tool} was read again for the checks on {self.calls[event.call].name}"
                return f"{read}, and failed: {event.error}" if event.error else f"{read}."
            case e.VerifyPlanned(at=None):
                return f"Only a person can now settle what {self.calls[event.call].name} did."
            case e.VerifyPlanned(at=at) if at is not None:
                return f"The other system will be asked about {self.calls[event.call].name} at {_stamp(at)}."
            case e.RunEnded(abandoned="withdrawn" | "halfway"):
                return "The message's sender saw an error, so its run is not carried on."
            case e.Paused():
                return f"The run is paused: {event.error}"
        return None

    def _withdrawal(self, event: e.Withdrawn) -> str:
        if event.turn is not None:
            stands = " What its calls did stands." if event.notice else ""
            return f"The refused turn is withdrawn, so Claude will not read it again.{stands}"
        transcript = self.state.transcript
        staying = transcript.unsent_without(event.sources, keeps_message=event.keeps_message)
        gone = {part.source for part in transcript.unsent if part not in staying}
        if "message" in gone:
            which = "An earlier" if event.keeps_message else "The last"
            return f"{which} message is withdrawn, so Claude will not read it."
        if "result" in gone:
            return "Claude is not given the last results. What the calls did stands."
        return "The last notices are withdrawn, so Claude will not read them."

    def _after(self, at: float, event: e.Event, changed: list[Call]) -> Iterator[m.Moment]:
        match event:
            case e.Responded() | e.RunStarted() if changed:
                yield m.TurnMoment(utc(at), tuple(self._as_answered(call.id) for call in changed))
            case e.ApprovalRequested():
                yield m.AskedMoment(utc(at), self.approvals[event.approval])
            case e.CallFinished(outcome="unknown") if changed[0].review in self.approvals:
                yield m.AskedMoment(utc(at), self.approvals[changed[0].review])
            case e.RunEnded() if run := self.state.last_run:
                error = event.error or ("Claude would not comply." if event.failure else None)
                yield m.EndedMoment(
                    utc(at), run.status, event.reason, error, Usage(**run.usage), _usd(run.cost)
                )

    def _subject(self, decided: e.Decided) -> str:
        approval = self.approvals.get(decided.approval)
        if approval is None or approval.kind == "review":  # a review's summary is only the error
            return json.dumps(self.calls[decided.call].arguments, ensure_ascii=False)
        return approval.summary

    def _message(self, at: float, content: list[Block]) -> m.MessageMoment:
        texts = filter(None, (with_quotations([block]) for block in content))
        return m.MessageMoment(utc(at), "\n".join(texts), tuple(files_of(content)))

    def _reply(self, at: float, event: e.Responded, request: e.Requested) -> m.ReplyMoment:
        thoughts = [block.get("thinking") for block in event.content if block["type"] == "thinking"]
        return m.ReplyMoment(
            time=utc(at),
            text=self.vault.mask(text_of(event.content)),
            thinking=self.vault.mask("\n".join(filter(None, thoughts))),
            server_tools=tuple(block["name"] for block in event.content if block["type"] in SERVER_CALLS),
            dropped=event.is_dropped,
            stop_reason=event.stop_reason,
            model=request.model,
            usage=Usage(**event.usage),
            cost=_usd(event.cost),
            latency_ms=(at - self.requested_at) * 1000,
            response_id=event.response_id,
            request_id=event.request_id,
            estimated=event.estimated,
            objection=event.objection,
        )

    def _as_answered(self, id: str) -> CallRecord:
        call = self.final.calls[id]
        if call.answer is None:
            return self.calls[id]
        record = replace(self._as_of(call.answer), decided_by=None, resolved_by=None)
        if STAGES[call.answer.outcome].gated and call.approval:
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


def _shortening(event: e.Compacted) -> str:
    if event.notice is None:
        done = (
            f"{count(len(event.replaced), 'result or attachment is', 'results or attachments are')} shortened"
        )
    else:
        done = f"Earlier turns are {'summarised' if event.summarised else 'dropped'}"
    return f"{done} in what Claude is sent, because {_WHY_SHORTER[event.cause]}."


def _stamp(seconds: float) -> str:
    return f"{utc(seconds):%Y-%m-%d %H:%M:%S} UTC"


def _usd(cost: int | None) -> Decimal | None:
    return None if cost is None else to_usd(cost)
