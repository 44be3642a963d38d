"""What a run does, a line at a time, and what its status means."""

import contextlib
import logging
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolrail.cli.targets import require_journal
from toolrail.cli.terminal import as_json, columns, compact, dollars, labelled, line, remark, say
from toolrail.core.lifecycle import STAGES
from toolrail.core.vocabulary import Outcome
from toolrail.display import count
from toolrail.errors import ModelError, ToolrailError
from toolrail.loading import describe, load_agent

if TYPE_CHECKING:
    from toolrail import Agent, Approval, CallRecord, Result
    from toolrail.events import Event

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print no progress.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print tracebacks and each iteration.")]

EXIT_CODES = {
    "completed": 0,
    "pending_approval": 3,
    "needs_review": 4,
    "limit_reached": 5,
    "truncated": 6,
    "refused": 7,
    "pending_confirmation": 8,
    "with_staff": 9,
}


@contextlib.contextmanager
def working_agent(app: str, db: str | None, *, verbose: bool, create: bool = True) -> Iterator["Agent"]:
    """Loads an agent and closes it afterwards. Whatever goes wrong in between is one line."""
    try:
        agent = load_agent(app, db)
        if not create:
            require_journal(agent)
        with closing(agent), logs(verbose=verbose):
            yield agent
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as error:
        if verbose:
            remark("".join(traceback.format_exception(error)).rstrip())
        print_notice(error)
        if isinstance(error, ToolrailError):
            raise
        raise ToolrailError(f"{describe(error)} (--verbose shows the traceback)") from error


@contextlib.contextmanager
def already_stored(said: str, app: str) -> Iterator[None]:
    """Around what follows from something stored. If that fails, it says how to go on."""
    try:
        yield
    except ToolrailError:
        remark(f"{said} `toolrail resume {app}` does what is left.")
        raise


@contextlib.contextmanager
def closing(agent: "Agent") -> Iterator["Agent"]:
    from toolrail.runtime import background

    try:
        yield agent
    finally:
        background.wait_for(agent.aclose())  # on the loop that the `_sync` methods use


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if self.level <= logging.INFO:
            return remark(self.format(record), "dim")
        first, _, rest = record.getMessage().partition("\n")
        more = " (--verbose shows the traceback)" if rest or record.exc_info else ""
        return remark(f"  {first}{more}", "yellow")


@contextlib.contextmanager
def logs(*, verbose: bool) -> Iterator[None]:
    handler, ours = _Log(logging.INFO if verbose else logging.WARNING), logging.getLogger("toolrail")
    before = ours.level
    ours.setLevel(logging.INFO if verbose else before)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        ours.setLevel(before)


def colour_of(outcome: Outcome) -> str:
    stage = STAGES[outcome]
    if stage.succeeded:
        return "green"
    return "yellow" if stage.is_open and not stage.failed else "red"


def outcome_of(call: "CallRecord") -> str:
    facts = [] if call.latency_ms is None or not call.attempts else [f"{call.latency_ms:,.0f} ms"]
    facts += [count(call.attempts, "attempt")] if call.attempts > 1 else []
    return f"{call.outcome} ({', '.join(facts)})" if facts else call.outcome


def report(event: "Event", write: Callable[[str, str], None] = remark) -> None:
    """An `on_event` that prints everything but Claude's text."""
    match event.kind:
        case "call_started":
            write(line(f"  -> {event.name} {compact(event.arguments)}", columns()), "dim")
        case "progress" | "call_slow":
            write(line(f"  .. {event.name}: {event.text}", columns()), "dim")
        case "call_finished":
            call = event.call
            cause = f": {line(call.error, 300)}" if call.error else ""
            text = f"{call.name or 'a tool'} {outcome_of(call)}{cause}"
            write(labelled("  <- ", text), colour_of(call.outcome))
        case "approval_requested":
            it = event.approval
            why = f" ({line(it.cause)})" if it.cause else ""
            why += f". {line(signatures(it))}" if it.signed_by and it.missing else ""
            write(
                labelled("  ?? ", f"{it.tool} waits for {it.kind} ({it.id}): {line(it.summary)}{why}"),
                "yellow",
            )


def signatures(approval: "Approval") -> str:
    return f"Approved so far by {', '.join(approval.signed_by)}. Still needed: {approval.missing}."


def print_confirmation(confirmation: "Approval", how: str) -> None:
    """Shows the user what they are asked to agree to, whole and with real values."""
    remark(f"Please confirm {confirmation.tool} ({confirmation.id}):", "yellow")
    remark(labelled("  ", line(confirmation.summary)))
    remark(labelled("  ", line(compact(confirmation.arguments))))
    remark(f"  {how}", "dim")


def answer_of(result: "Result[Any]", *, beside_confirmations: bool = False) -> str:
    """What the customer must read: Claude's last text, and the notice."""
    return "\n".join(
        filter(None, [result.text, notice_of(result) if beside_confirmations else result.notice])
    )


def notice_of(result: "Result[Any]") -> str:
    """The notice, without the receipts that a confirmation repeats."""
    from toolrail.views.lines import without

    asked = {it.call_id for it in result.confirmations}
    return without(result.notice, [it for it in result.receipts if it.call_id in asked])


def print_receipts(result: "Result[Any]") -> None:
    """Prints those that are not in the notice, since Claude has reported them."""
    for receipt in result.receipts:
        if receipt.text not in (result.notice or ""):
            remark(labelled("  == ", receipt.text), "green")


def print_notice(error: BaseException) -> None:
    """Says what a run had done before it failed."""
    if isinstance(error, ModelError) and error.notice:
        remark(error.notice, "yellow")


def summary(result: "Result[Any]") -> str:
    reason = f" ({result.reason})" if result.reason else ""
    spent = f"{count(result.usage.total_tokens, 'token')}, {dollars(result.cost)}"
    return f"{result.status}{reason}, {spent}, conversation {result.conversation}"


def conclude(result: "Result[Any]", *, json: bool, quiet: bool) -> typer.Exit:
    """Prints the answer, and gives the exit for its status."""
    if json:
        say(as_json(result))
    else:
        # Whoever reads a pipe does not see the confirmations, which go to stderr.
        if answer := answer_of(result, beside_confirmations=sys.stdout.isatty()):
            say(answer)
        print_receipts(result)
        for asked in result.confirmations:
            user = "" if asked.user is None else f" --user={shlex.quote(asked.user)}"
            print_confirmation(asked, f"To answer: toolrail run APP{user} --confirm {asked.id}, or --decline")
    if not quiet or result.status != "completed":
        remark(summary(result), "dim")
    return typer.Exit(EXIT_CODES[result.status])
