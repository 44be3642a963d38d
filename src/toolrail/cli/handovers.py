"""`handovers`: lists the conversations that staff have, and lets staff write in them."""

import contextlib
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli import progress
from toolrail.cli.approvals import By, login_name, named_journal
from toolrail.cli.progress import Json, Verbose, working_agent
from toolrail.cli.targets import App, Db
from toolrail.cli.terminal import as_json, labelled, line, remark, say
from toolrail.cli.times import stamp

if TYPE_CHECKING:
    from toolrail.runtime.handover import Handover
    from toolrail.runtime.runtime import Runtime

commands = typer.Typer()
handovers = typer.Typer()
commands.add_typer(handovers, name="handovers")

Id = Annotated[str, typer.Argument(metavar="CONVERSATION", help="The conversation's id.")]

MESSAGES_IN_A_LIST = 3


@handovers.callback(invoke_without_command=True)
def waiting(
    context: typer.Context,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    conversation: Annotated[
        str | None, typer.Option(help="Only this one, with more of its messages.")
    ] = None,
    app: Annotated[str | None, typer.Option("--app", metavar="APP", help="Only this agent's.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """List the conversations that staff have, and write in them."""
    from toolrail.journal.store import Store
    from toolrail.runtime.handover import with_staff

    context.obj = db  # it may also stand before the subcommand
    if context.invoked_subcommand:
        return
    with named_journal(app, db) as (journal, agents):
        found = with_staff(Store(journal), agents, user=user, conversation=conversation)
    for handover in found:
        if json:
            say(as_json(handover))
        else:
            _print(handover, in_brief=conversation is None)
    if not found and not json:
        remark("No conversation is with staff.")


def _print(handover: "Handover", *, in_brief: bool) -> None:
    whose = f"{handover.user or 'no user'}, agent {handover.agent}"
    say(line(f"{handover.conversation}  {whose}, since {stamp(handover.since)} (UTC)"), "yellow")
    origin = f"taken over by {handover.by}" if handover.by else "handed over by Claude"
    say(labelled("  ", line(f"{origin}: {handover.reason}" if handover.reason else origin)))
    for message in handover.messages[-MESSAGES_IN_A_LIST:] if in_brief else handover.messages:
        parts = [message.text, *(f"[{kind}]" for kind in message.attachments)]
        say(labelled(f"  {message.role:10}", " ".join(parts)), "cyan" if message.role == "user" else None)
    say()


@handovers.command("take-over")
def take_over(
    context: typer.Context,
    app: App,
    id: Id,
    reason: Annotated[str | None, typer.Option(help="Claude reads it after the hand-back.")] = None,
    instead_of: Annotated[str | None, typer.Option(help="The colleague who holds it, if one does.")] = None,
    by: By = None,
    db: Db = None,
    verbose: Verbose = False,
) -> None:
    """Take a conversation from Claude, or from a colleague."""
    name = login_name(by)
    _store(
        app,
        db or context.obj,
        id,
        verbose,
        lambda it: it.take_over(id, by=name, reason=reason, instead_of=instead_of),
    )
    say(f"{name} has {id}.")


@handovers.command("say")
def write(
    context: typer.Context,
    app: App,
    id: Id,
    text: Annotated[str, typer.Argument(help="What the customer reads.")],
    message_id: Annotated[str | None, typer.Option(help="A repeat of this id does nothing.")] = None,
    by: By = None,
    db: Db = None,
    verbose: Verbose = False,
) -> None:
    """Write to the customer of a conversation that staff have."""
    name = login_name(by)
    _store(app, db or context.obj, id, verbose, lambda it: it.say(id, text, by=name, message_id=message_id))
    say(f"The message is in {id}.")


@handovers.command("hand-back")
def hand_back(
    context: typer.Context, app: App, id: Id, by: By = None, db: Db = None, verbose: Verbose = False
) -> None:
    """Give a conversation back to Claude, who answers what is unanswered."""
    name = login_name(by)
    _store(app, db or context.obj, id, verbose, lambda it: it.hand_back(id, by=name))
    say(f"Claude has {id}.")


def _store(
    app: str, db: str | None, id: str, verbose: bool, store: Callable[["Runtime"], Awaitable[None]]
) -> None:
    """Stores what staff did, and does what follows from it, such as a delivery."""
    from toolrail.internals import host
    from toolrail.runtime import background

    async def work(runtime: "Runtime") -> None:
        await store(runtime)
        with progress.already_stored("It is stored.", app):
            await runtime.catch_up(id, progress.report)

    with (
        working_agent(app, db, verbose=verbose, create=False) as agent,
        contextlib.redirect_stdout(sys.stderr),
    ):
        background.wait_for(work(host(agent)))
