"""`toolrail deliveries`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.progress import Json
from toolrail.cli.targets import Db, open_journal
from toolrail.cli.terminal import as_json, labelled, line, remark, say
from toolrail.display import count
from toolrail.errors import SetupError

if TYPE_CHECKING:
    from toolrail.journal.log.outbox import Undelivered

commands = typer.Typer()


@commands.command()
def deliveries(
    failed: Annotated[bool, typer.Option("--failed", help="List only those that were given up.")] = False,
    conversation: Annotated[str | None, typer.Option(help="List only this conversation's.")] = None,
    resend: Annotated[str | None, typer.Option(metavar="ID", help="Send this one again.")] = None,
    resend_all: Annotated[bool, typer.Option("--resend-all", help="Send every one again.")] = False,
    discard: Annotated[str | None, typer.Option(metavar="ID", help="Drop this one unsent.")] = None,
    destination: Annotated[str | None, typer.Option(help="Resend or discard only for this one.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """List the deliveries that have not arrived, send them again or drop them."""
    actions = sum([resend is not None, resend_all, discard is not None])
    if actions > 1:
        raise SetupError("Give only one of --resend, --resend-all and --discard.")
    if actions and (failed or conversation is not None):
        raise SetupError("--failed and --conversation only narrow the list. Leave them out.")
    if destination is not None and not actions:
        raise SetupError("--destination goes with --resend, --resend-all or --discard.")
    with open_journal(db) as journal:
        if discard is not None:
            number = journal.discard_delivery(discard, destination=destination)
            say(as_json({"discarded": number}) if json else f"Discarded {_deliveries(number)}.")
        elif actions:
            number = journal.resend(resend, destination=destination)
            advice = "A running service, worker or bot sends them; so does `toolrail resume APP`."
            say(as_json({"due": number}) if json else f"Made {_deliveries(number)} due. {advice}")
        else:
            _list(journal.deliveries(conversation=conversation, failed=failed), json=json)


def _deliveries(number: int) -> str:
    return count(number, "delivery", "deliveries")


def _list(found: "list[Undelivered]", *, json: bool) -> None:
    if not found and not json:
        remark("There is no such delivery in the outbox.")
    for it in found:
        if json:
            say(as_json(it))
            continue
        say(
            line(f"{it.id} {it.state}: {it.kind} to {it.destination}"),
            "red" if it.state == "failed" else None,
        )
        say(line(f"  {it.created_at:%Y-%m-%d %H:%M:%S} UTC, conversation {it.conversation}"), "dim")
        if it.error:
            say(labelled("  ", f"{count(it.attempts, 'attempt')}: {it.error}"))
