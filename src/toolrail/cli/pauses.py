"""`pause` and `unpause`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.approvals import By, login_name
from toolrail.cli.targets import Db, open_journal
from toolrail.cli.terminal import line, remark, say
from toolrail.cli.times import stamp
from toolrail.cli.values import filled
from toolrail.display import count

if TYPE_CHECKING:
    from toolrail import Journal

commands = typer.Typer()

ToolName = Annotated[str | None, typer.Option(callback=filled, help="Only this tool.")]
AgentName = Annotated[str | None, typer.Option(callback=filled, help="Only the agent of this name.")]
Reason = Annotated[str | None, typer.Option(help="Why, for your colleagues and the record.")]


@commands.command()
def pause(
    tool: ToolName = None,
    agent: AgentName = None,
    reason: Reason = None,
    by: By = None,
    show: Annotated[bool, typer.Option("--list", help="Pause nothing, and list all pauses so far.")] = False,
    db: Db = None,
) -> None:
    """Stop a tool, an agent, or with neither everything, in every process.

    Approved calls wait, and new ones need approval. A paused agent's messages go to staff.
    """
    with open_journal(db) as journal:
        if not show:
            journal.pause(tool=tool, agent=agent, by=login_name(by), reason=reason)
            if tool and not journal.calls(tool=tool, limit=1):
                remark(line(f"No call of {tool} is on record. Check its spelling."), "yellow")
        _print(journal, active=not show)


@commands.command()
def unpause(
    tool: ToolName = None, agent: AgentName = None, reason: Reason = None, by: By = None, db: Db = None
) -> None:
    """Lift the pauses of a tool or an agent, or with neither all of them. The calls that waited then run."""
    with open_journal(db) as journal:
        lifted = journal.unpause(tool=tool, agent=agent, by=login_name(by), reason=reason)
        say(f"Lifted {count(lifted, 'pause')}.")
        _print(journal, active=True)


def _print(journal: "Journal", *, active: bool) -> None:
    found = journal.pauses(active=active)
    for it in found:
        what = " of ".join(filter(None, [it.tool, it.agent])) or "everything"
        text = f"{stamp(it.time)}  {it.by} paused {what}" + (f": {it.reason}" if it.reason else "")
        say(line(text + (f"; {it.lifted_by} lifted that at {stamp(it.lifted_at)}" if it.lifted_at else "")))
    if not found:
        say("Nothing is paused.")
