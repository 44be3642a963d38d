"""`run`, `complete` and `resume`."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolrail.cli import progress
from toolrail.cli.progress import Json, Quiet, Verbose, working_agent
from toolrail.cli.targets import App, Db
from toolrail.cli.terminal import as_json, labelled, remark, say
from toolrail.cli.values import parse_json
from toolrail.display import count
from toolrail.errors import ModelError, SetupError, ToolrailError
from toolrail.loading import describe

if TYPE_CHECKING:
    from toolrail import Agent, Result

commands = typer.Typer()

User = Annotated[str | None, typer.Option(help="Who is writing. Tools get it as ctx.user.")]
Conversation = Annotated[str | None, typer.Option(help="Continue this conversation, or start it by this id.")]
Data = Annotated[str | None, typer.Option(metavar="JSON", help="For the tools, as ctx.data.")]


@commands.command()
def run(
    app: App,
    message: Annotated[str, typer.Argument(help="The message. Without one, it is read from stdin.")] = "-",
    user: User = None,
    conversation: Conversation = None,
    message_id: Annotated[str | None, typer.Option(help="A repeat of this id is not run again.")] = None,
    data: Data = None,
    confirm: Annotated[
        str | None, typer.Option(metavar="ID", help="In place of a message: the user's yes.")
    ] = None,
    decline: Annotated[
        str | None, typer.Option(metavar="ID", help="In place of a message: the user's no.")
    ] = None,
    db: Db = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Answer one message: the answer on stdout, progress on stderr.

    Exits with 0 if completed, 2 on an error, 3 pending_approval, 4 needs_review, 5 limit_reached,
    6 truncated, 7 refused, 8 pending_confirmation, 9 with_staff, and 130 on Ctrl-C.
    """
    from toolrail.journal.log.codec import new_id

    answers = [id for id in (confirm, decline) if id is not None]
    if len(answers) > 1 or (answers and (message, message_id, data) != ("-", None, None)):
        raise SetupError("Give one of these: a message, --confirm or --decline.")
    on_event = None if quiet else progress.report
    if conversation is None and message_id is None and not answers:
        conversation = new_id("conv")  # known beforehand, so that it can be named after Ctrl-C
    try:
        with working_agent(app, db, verbose=verbose) as agent, contextlib.redirect_stdout(sys.stderr):
            if answers:
                answer = agent.decline_sync if confirm is None else agent.confirm_sync
                result = answer(answers[0], user=user, on_event=on_event)
            else:
                result = agent.run_sync(
                    _read_message() if message == "-" else message,
                    user=user,
                    conversation=conversation,
                    message_id=message_id,
                    data=parse_json("--data", data),
                    on_event=on_event,
                )
    except ToolrailError as error:
        if json:
            say(_failure(error, error.conversation))
        raise
    except KeyboardInterrupt:
        remark(
            f"Interrupted. To go on, pass --conversation {conversation}" if conversation else "Interrupted."
        )
        raise
    raise progress.conclude(result, json=json, quiet=quiet)


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, ToolrailError) else describe(error)


def _failure(error: Exception, conversation: str | None) -> str:
    """An error as a line of JSON."""
    of_model = {"cause": error.cause, "notice": error.notice} if isinstance(error, ModelError) else {}
    more = {name: value for name, value in of_model.items() if value}
    return as_json({"status": "error", "error": _described(error), "conversation": conversation, **more})


def _read_message() -> str:
    from toolrail.runtime.intake import MAX_MESSAGE

    if sys.stdin is None or sys.stdin.isatty():
        raise SetupError('There is no message. Write toolrail run APP "message", or pipe one in.')
    with utf8_stdin():
        text = sys.stdin.read(MAX_MESSAGE + 1)
    if len(text) > MAX_MESSAGE:
        raise SetupError(f"The message on stdin is over the limit of {MAX_MESSAGE:,} characters.")
    return text.strip()


@contextlib.contextmanager
def utf8_stdin() -> Iterator[None]:
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    try:
        yield
    except UnicodeDecodeError:
        raise SetupError(
            "The text on stdin is not UTF-8. Save it as UTF-8, or convert it with iconv."
        ) from None


@commands.command()
def complete(
    app: App,
    call: Annotated[str, typer.Argument(metavar="CALL", help="The call's id: its ctx.idempotency_key.")],
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="As the tool would have returned it.")
    ] = None,
    error: Annotated[str | None, typer.Option(help="Says why nothing happened. Claude reads it.")] = None,
    db: Db = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Bring the result of a deferred call, and print Claude's report."""
    from toolrail.internals import host
    from toolrail.runtime.background import wait_for

    if (result is None) == (error is None):
        raise SetupError("Pass --result JSON, or --error with the reason why nothing happened.")
    value, report = parse_json("--result", result), None
    with (
        working_agent(app, db, verbose=verbose, create=False) as agent,
        contextlib.redirect_stdout(sys.stderr),
    ):
        if conversation := wait_for(host(agent).complete(call, value, error)):
            with progress.already_stored("The result is stored.", app):
                report = wait_for(
                    host(agent).advance(conversation, None if quiet else progress.report, call=call)
                )
    if report:
        raise progress.conclude(report, json=json, quiet=quiet)
    say(as_json({"status": "stored"}) if json else "The result is stored. The tool has not returned yet.")


@commands.command()
def resume(
    app: App,
    conversation: Annotated[str | None, typer.Option(help="Only this one, even if it is not due.")] = None,
    db: Db = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Do what is due, such as interrupted runs, approved calls and deliveries.

    Exits with 2 if any conversation failed, after trying the others.
    """
    failed = False
    with working_agent(app, db, verbose=verbose, create=False) as agent:
        due = agent.journal.due(agent=agent.name) if conversation is None else [conversation]
        for id in due:
            try:
                result = _advance(agent, id, quiet=quiet, named=conversation is not None)
            except Exception as error:
                failed = True
                progress.print_notice(error)
                remark(f"Error in {id}: {_described(error)}", "red")
                if json:
                    say(_failure(error, id))
                continue
            if result is None:
                remark(f"{id} is left alone: another process has it, or it holds no message.")
            elif json:
                say(as_json(result))
            else:
                answer = progress.answer_of(result)
                say(f"{id} {result.status}" + (f"\n{labelled('  ', answer)}" if answer else ""))
                progress.print_receipts(result)
        delivered = _deliver(agent)
        if not quiet and (delivered or not due):
            remark(f"Sent {count(delivered, 'delivery', 'deliveries')}." if delivered else "Nothing is due.")
    raise typer.Exit(2 if failed else 0)


def _deliver(agent: "Agent") -> int:
    from toolrail.internals import host
    from toolrail.runtime import background

    with contextlib.redirect_stdout(sys.stderr):
        return background.wait_for(host(agent).deliveries.send_due(hurry=False))


def _advance(agent: "Agent", conversation: str, *, quiet: bool, named: bool) -> "Result[Any] | None":
    from toolrail.internals import host
    from toolrail.runtime import background

    # A run in progress is due too. Waiting for it would hold up the rest, and pile up jobs under cron.
    work = host(agent).advance(conversation, None if quiet else progress.report, wait=False, resume=named)
    with contextlib.redirect_stdout(sys.stderr):
        return background.wait_for(work)
