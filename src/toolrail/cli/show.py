"""`show`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, assert_never

import typer

from toolrail.cli.progress import Json, colour_of, outcome_of
from toolrail.cli.targets import Db, open_journal
from toolrail.cli.terminal import as_json, compact, dollars, labelled, line, say
from toolrail.cli.times import stamp
from toolrail.core.lifecycle import STAGES
from toolrail.display import count
from toolrail.errors import NotFoundError

if TYPE_CHECKING:
    from toolrail import CallRecord, Usage
    from toolrail.views.moments import Moment, ReplyMoment, RequestMoment
    from toolrail.views.timeline import Timeline

commands = typer.Typer()

Row = tuple[str, str, str | None]
"""A label, a text and a colour."""

BRIEF = 300


@commands.command()
def show(
    conversation: Annotated[str | None, typer.Argument(help="Its id. By default the newest.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Whole results, and Claude's thinking.")] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """Print a conversation as a timeline, with its cost."""
    from toolrail.journal.store import Store

    with open_journal(db) as journal:
        if conversation is None:
            if not (newest := journal.conversations(limit=1)):
                raise NotFoundError("This journal holds no conversation yet.")
            conversation = newest[0].id
        story = Store(journal).timeline(conversation)
    if json:
        say(as_json(story))
    else:
        _print(story, None if full else BRIEF)


def _print(story: "Timeline", width: int | None) -> None:
    record, day = story.conversation, None
    user = "erased" if record.erased else f"user {record.user}" if record.user else "no user"
    say(f"Conversation {record.id}, agent {record.agent}, {user}")
    if story.parent:
        say(f"Used as a tool by conversation {story.parent}")
    for moment in story.moments:
        if moment.time.date() != day:
            day = moment.time.date()
            say(f"\n{day} (UTC)", "dim")
        for index, (label, text, colour) in enumerate(_rows(moment, story, width)):
            say(labelled(f"{'' if index else stamp(moment.time)[11:]:8}  {label:9} ", text), colour)
    tokens = "" if record.erased else f"{count(story.usage.total_tokens, 'token')}, "
    say(f"\nTotal: {count(len(story.calls), 'call')}, {tokens}{dollars(record.cost)}")


def _rows(moment: "Moment", story: "Timeline", width: int | None) -> Iterator[Row]:
    match moment.kind:
        case "message":
            marks = [f"[{kind}]" for kind in moment.attachments]
            label: str = "history" if moment.history else "waiting" if moment.waiting else moment.role
            who = [f"{moment.by or moment.role}:"] if moment.history or moment.by else []
            yield label, " ".join([*who, moment.text, *marks]), "cyan"
        case "reply":
            yield from _reply(moment, width)
        case "request" if moment.error:
            ending = " It was tried again." if moment.retried else ""
            yield "failed", f"{moment.error}{ending} ({moment.model}, {_cost(moment)})", "red"
        case "request":
            label = "summary" if moment.purpose == "compaction" else moment.purpose
            yield label, f"{moment.model}, {_tokens(moment.usage)}, {_cost(moment)}", "dim"
        case "turn":
            for number, call in enumerate(moment.calls, 1):
                together = f" {number}/{len(moment.calls)}" if len(moment.calls) > 1 else ""
                yield from _call(f"call{together}", call, story, width)
        case "judged":
            for verdict in moment.verdicts:
                text = f"{verdict.rule} on {moment.tool}: {verdict.result}"
                colour = "dim" if verdict.result == "passed" else "yellow"
                yield "rule", f"{text}. {verdict.detail}" if verdict.detail else text, colour
        case "asked":
            approval = moment.approval
            label = "confirm" if approval.kind == "confirmation" else approval.kind
            yield label, f"{approval.id} ({approval.state}) {approval.summary}", "yellow"
            if approval.cause:
                yield "", approval.cause, "yellow"
        case "signed":
            yield "signed", f"{moment.tool} approved by {moment.by}. Still needed: {moment.missing}", "yellow"
        case "decided":
            text = f"{moment.tool} {moment.decision}" + (f" by {moment.by}" if moment.by else "")
            text += f", with {compact(moment.arguments)}" if moment.arguments is not None else ""
            text += " (not carried out yet)" if moment.waiting else ""
            yield "decision", text + (f": {moment.reason}" if moment.reason else ""), "yellow"
            yield "", line(moment.subject, width), "dim"
        case "finished":
            yield from _call("late" if moment.late else "call", moment.call, story, width)
            if moment.by:
                yield "", f"found out by {moment.by}", "dim"
        case "deferred":
            until = f", until {stamp(moment.expires_at)} UTC" if moment.expires_at else ""
            yield "deferred", f"{moment.tool} ({moment.call_id}) waits for its result{until}", "yellow"
        case "child":
            yield "child", f"{moment.conversation}, {_tokens(moment.usage)}, {dollars(moment.cost)}", None
        case "notified":
            yield "event", line(compact(moment.data), width), "cyan"
        case "handover":
            text = f"to {'staff' if moment.to == 'staff' else 'Claude'}, by {moment.by or 'Claude'}"
            yield "handover", f"{text}: {moment.reason}" if moment.reason else text, "yellow"
        case "compacted":
            yield "compacted", moment.text, "yellow"
            if moment.summary:
                yield "", line(moment.summary, width), "dim"
        case "routed":
            tools = line(", ".join(moment.tools) or "no tools", width)
            yield "routed", f"by {moment.by} to {moment.model}, with {tools}", "dim"
        case "note":
            yield "note", moment.text, "yellow"
        case "ended":
            reason = f" ({moment.reason})" if moment.reason else ""
            ending = f"{moment.status}{reason}" if moment.status else f"error: {moment.error}"
            yield "end", f"{ending}, {dollars(moment.cost)}", "dim" if moment.status else "red"
        case _:
            assert_never(moment)


def _reply(reply: "ReplyMoment", width: int | None) -> Iterator[Row]:
    facts = f"{reply.model}, {_tokens(reply.usage)}, {_cost(reply)}, {reply.latency_ms:,.0f} ms"
    yield "request", facts, "dim"
    if reply.thinking and width is None:
        yield "thinking", reply.thinking, "dim"
    if reply.server_tools:
        yield "server", ", ".join(reply.server_tools), None
    if reply.dropped:
        yield "dropped", reply.text if reply.objection else f"({reply.stop_reason}) {reply.text}", "red"
        if reply.objection:
            yield "objection", reply.objection, "red"
    elif reply.text.strip():
        yield "claude", reply.text, None


def _call(label: str, call: "CallRecord", story: "Timeline", width: int | None) -> Iterator[Row]:
    arguments = "" if call.arguments is None else line(compact(call.arguments), width)
    yield label, f"{call.name or '(no such tool)'} {arguments}", None
    if call.id in story.quotes and not STAGES[call.outcome].is_at_gate:  # a request has its own row
        yield "quote", line(str(story.quotes[call.id])), None
    detail = call.error if call.output is None else compact(call.output)
    yield "", outcome_of(call) + (f": {line(detail, width)}" if detail else ""), colour_of(call.outcome)


def _cost(request: "ReplyMoment | RequestMoment") -> str:
    return dollars(request.cost) + (" (estimated)" if request.estimated else "")


def _tokens(usage: "Usage") -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return f"{usage.prompt_tokens:,} in{cached}, {usage.output_tokens:,} out"
