"""`approvals`: lists what waits for a person, and decides it."""

import contextlib
import getpass
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolrail.cli import progress
from toolrail.cli.progress import Json, Verbose, working_agent
from toolrail.cli.targets import Db, open_journal
from toolrail.cli.terminal import as_json, compact, labelled, line, remark, say
from toolrail.cli.times import stamp
from toolrail.cli.values import parse_arguments
from toolrail.errors import SetupError

if TYPE_CHECKING:
    from toolrail import Approval, Journal
    from toolrail.journal.log.decisions import ReviewerDecision
    from toolrail.views.messages import Message

commands = typer.Typer()
approvals = typer.Typer()
commands.add_typer(approvals, name="approvals")

Id = Annotated[str, typer.Argument(metavar="ID", help="As `toolrail approvals` lists it, or the call's id.")]
By = Annotated[str | None, typer.Option(help="Who decides, for the audit log. By default your login name.")]
WithApp = Annotated[
    str | None, typer.Option("--app", metavar="APP", help="The agent, to carry the decision out at once.")
]

_NOT_ENOUGH = progress.EXIT_CODES["pending_approval"]


@dataclass(frozen=True)
class _Options:
    app: str | None
    db: str | None
    json: bool
    verbose: bool = False

    def after(self, context: typer.Context) -> "_Options":
        """These may also stand before the subcommand."""
        first: _Options = context.obj
        return _Options(self.app or first.app, self.db or first.db, self.json or first.json, self.verbose)


@approvals.callback(invoke_without_command=True)
def waiting(
    context: typer.Context,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this conversation's.")] = None,
    all: Annotated[bool, typer.Option("--all", help="Also those that are decided or expired.")] = False,
    app: Annotated[str | None, typer.Option("--app", metavar="APP", help="Only this agent's.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """List and decide approvals and unknown outcomes."""
    context.obj = _Options(app, db, json)
    if context.invoked_subcommand:
        return
    with named_journal(app, db) as (journal, agents):
        found = journal.approvals(
            agents=agents, user=user, conversation=conversation, pending=not all, reveal=True
        )
        for approval in found:
            since = _written_since(journal, approval)
            if json:
                say(as_json(vars(approval) | {"written_since": [message.text for message in since]}))
            else:
                _print(approval, since)
    if not found and not json:
        remark("Nothing waits for a person.")
    for kind in sorted({it.kind for it in found if it.state == "pending" and not json}):
        verbs = "approve ID, or deny ID" if kind == "approval" else "resolve ID --happened, or --not-happened"
        remark(f"To decide: toolrail approvals {verbs}", "dim")


@contextlib.contextmanager
def named_journal(app: str | None, db: str | None) -> Iterator[tuple["Journal", list[str] | None]]:
    """Opens the agent's journal or the one that is named, and gives the agents to look for in it."""
    if app is None:
        with open_journal(db) as journal:
            yield journal, None
    else:
        with working_agent(app, db, verbose=False, create=False) as agent:
            yield agent.journal, [agent.name]


def _written_since(journal: "Journal", approval: "Approval") -> list["Message"]:
    from toolrail.journal.store import Store

    if approval.state != "pending":
        return []
    return [said for said in Store(journal).dialogue_around(approval).since if said.role == "user"]


def _print(approval: "Approval", since: list["Message"]) -> None:
    need = "needs approval" if approval.kind == "approval" else "has an unknown outcome"
    state = approval.state + (f" by {approval.decided_by}" if approval.decided_by else "")
    say(f"{approval.id}  {approval.tool} {need if approval.state == 'pending' else state}", "yellow")
    expiry = f", expires {stamp(approval.expires_at)}" if approval.expires_at else ""
    rows = [
        ("summary" if approval.kind == "approval" else "cause", approval.summary),
        ("why", approval.cause or ""),
        ("signed by", ", ".join(approval.signed_by)),
        ("missing", approval.missing or ""),
        ("arguments", "" if approval.arguments is None else compact(approval.arguments)),
        (
            "from",
            f"{approval.user or 'no user'}, agent {approval.agent}, conversation {approval.conversation}",
        ),
        ("asked", f"{stamp(approval.created_at)}{expiry} (UTC)"),
        ("reason", approval.reason or ""),
    ]
    for label, text in rows:
        if text:
            say(labelled(f"  {label:12}", line(text)))
    for message in since:
        parts = [message.text, *(f"[{kind}]" for kind in message.attachments)]
        say(labelled("  wrote since ", " ".join(parts)), "cyan")
    say()


@approvals.command()
def approve(
    context: typer.Context,
    id: Id,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="All arguments, in place of Claude's. Needs --app.")
    ] = None,
    by: By = None,
    app: WithApp = None,
    db: Db = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Let a gated call run. Exits with 3 if a Signoff needs more reviewers."""
    options = _Options(app, db, json, verbose).after(context)
    if arguments is not None and options.app is None:
        raise SetupError("Edited arguments are checked against the tool, so --arguments needs --app APP.")
    _decide(options, id, "approved", by, arguments=None if arguments is None else parse_arguments(arguments))


@approvals.command()
def deny(
    context: typer.Context,
    id: Id,
    reason: Annotated[str | None, typer.Option(help="Claude reads it, and may pass it on.")] = None,
    by: By = None,
    app: WithApp = None,
    db: Db = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Decline a gated call."""
    _decide(_Options(app, db, json, verbose).after(context), id, "denied", by, reason=reason)


@approvals.command()
def resolve(
    context: typer.Context,
    id: Id,
    happened: Annotated[bool, typer.Option("--happened", help="The call took effect.")] = False,
    not_happened: Annotated[bool, typer.Option("--not-happened", help="It did not.")] = False,
    note: Annotated[str | None, typer.Option(help="What you found. Claude reads it.")] = None,
    by: By = None,
    app: WithApp = None,
    db: Db = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Say what became of a call with an unknown outcome, or that staff did a waiting one by hand."""
    if happened == not_happened:
        raise SetupError("Check the system that the tool acts on, then pass --happened or --not-happened.")
    options = _Options(app, db, json, verbose).after(context)
    _decide(options, id, "happened" if happened else "not_happened", by, reason=note)


def _decide(
    options: _Options,
    id: str,
    decision: "ReviewerDecision",
    by: str | None,
    *,
    reason: str | None = None,
    arguments: dict[str, Any] | None = None,
) -> None:
    by = login_name(by)
    if options.app is None:
        return _record(options, id, decision, by, reason)

    from toolrail.internals import host
    from toolrail.runtime import background

    with (
        working_agent(options.app, options.db, verbose=options.verbose, create=False) as agent,
        contextlib.redirect_stdout(sys.stderr),
    ):
        runtime = host(agent)
        decided = background.wait_for(runtime.decide(id, decision, by=by, reason=reason, arguments=arguments))
        remark(_confirmation(decided))
        if decided.missing and not options.json:  # Claude has nothing new to say
            raise typer.Exit(_NOT_ENOUGH)
        with progress.already_stored("The decision stands.", options.app):
            work = runtime.advance(decided.conversation, progress.report, call=decided.call_id)
            result = background.wait_for(work)
    assert result is not None
    raise progress.conclude(result, json=options.json, quiet=False)


def _record(options: _Options, id: str, decision: "ReviewerDecision", by: str, reason: str | None) -> None:
    from toolrail.journal.store import Store

    with open_journal(options.db) as journal:
        repeated = journal.approval(id).state == decision
        decided = Store(journal).decide(id, decision, by=by, reason=reason)
    if options.json:
        say(as_json(decided))
    elif decided.missing:
        say(_confirmation(decided))
    elif repeated:
        say(f"{_confirmation(decided)} That was already stored, so nothing has changed.")
    else:
        what = "It has not run yet. It runs" if decision == "approved" else "Claude hears of it"
        say(_confirmation(decided))
        say(f"{what} when a server, a worker or `toolrail resume APP` picks it up, or the user writes again.")
    raise typer.Exit(_NOT_ENOUGH if decided.missing else 0)


def _confirmation(decided: "Approval") -> str:
    if decided.missing:
        return line(
            f"{decided.tool} ({decided.id}) has not run, and still waits. {progress.signatures(decided)}"
        )
    state = f"resolved as {decided.state.replace('_', ' ')}" if "happened" in decided.state else decided.state
    return f"{decided.tool} ({decided.id}) is {state}, by {decided.decided_by}."


def login_name(given: str | None) -> str:
    try:
        return getpass.getuser() if given is None else given
    except (KeyError, OSError):
        raise SetupError("This account has no login name. Say who decides with --by.") from None
