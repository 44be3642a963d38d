"""`run`, `chat` and `resume`."""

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
from toolrail.display import count
from toolrail.errors import ModelError, SetupError, ToolrailError
from toolrail.loading import describe

if TYPE_CHECKING:
    from toolrail import Agent, Result
    from toolrail.events import Event

commands = typer.Typer()

User = Annotated[str | None, typer.Option(help="Who is writing. Tools get it as ctx.user.")]
Conversation = Annotated[str | None, typer.Option(help="Continue this conversation, or start it by this id.")]


@commands.command()
def run(
    app: App,
    message: Annotated[str, typer.Argument(help="The message. Without one, it is read from stdin.")] = "-",
    user: User = None,
    conversation: Conversation = None,
    message_id: Annotated[str | None, typer.Option(help="A repeat of this id is not run again.")] = None,
    db: Db = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Answer one message: the answer on stdout, progress on stderr.

    Exits with 0 if completed, 2 on an error, 3 pending_approval, 4 needs_review, 5 limit_reached,
    6 truncated, 7 refused, and 130 on Ctrl-C.
    """
    from toolrail.journal.codec import new_id

    if conversation is None and message_id is None:
        conversation = new_id("conv")  # known beforehand, so that it can be named after Ctrl-C
    try:
        with working_agent(app, db, verbose=verbose) as agent, contextlib.redirect_stdout(sys.stderr):
            result = agent.run_sync(
                _read_message() if message == "-" else message,
                user=user,
                conversation=conversation,
                message_id=message_id,
                on_event=None if quiet else progress.report,
            )
    except ToolrailError as error:
        if json:
            say(as_json({"status": "error", "error": str(error), "conversation": error.conversation}))
        raise
    except KeyboardInterrupt:
        remark(
            f"Interrupted. To go on, pass --conversation {conversation}" if conversation else "Interrupted."
        )
        raise
    raise progress.conclude(result, json=json, quiet=quiet)


def _read_message() -> str:
    from toolrail.runtime.intake import MAX_MESSAGE

    if sys.stdin is None or sys.stdin.isatty():
        raise SetupError('There is no message. Write toolrail run APP "message", or pipe one in.')
    with _utf8_stdin():
        text = sys.stdin.read(MAX_MESSAGE + 1)
    if len(text) > MAX_MESSAGE:
        raise SetupError(f"The message on stdin is over the limit of {MAX_MESSAGE:,} characters.")
    return text.strip()


@contextlib.contextmanager
def _utf8_stdin() -> Iterator[None]:
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    try:
        yield
    except UnicodeDecodeError:
        raise SetupError(
            "The text on stdin is not UTF-8. Save it as UTF-8, or convert it with iconv."
        ) from None


@commands.command()
def chat(
    app: App, user: User = None, conversation: Conversation = None, db: Db = None, verbose: Verbose = False
) -> None:
    """Talk to an agent, with streamed answers. Ctrl-C stops an answer, and Ctrl-D leaves."""
    from toolrail.journal.codec import new_id

    conversation = new_id("conv") if conversation is None else conversation
    interactive = sys.stdin.isatty()
    with working_agent(app, db, verbose=verbose) as agent, _utf8_stdin():
        remark(f"Talking to {agent.name} in conversation {conversation}. Ctrl-D leaves.", "dim")
        for message in _typed() if interactive else sys.stdin:
            if not message.strip():
                continue
            try:
                _answer(agent, message.strip(), user, conversation)
            except (ModelError, KeyboardInterrupt) as error:
                if not interactive:
                    raise
                remark(f"Error: {error}" if isinstance(error, ModelError) else "Stopped.", "red")


def _typed() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives `input` line editing and history)
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")
    say()


def _answer(agent: "Agent", message: str, user: str | None, conversation: str) -> None:
    mid_line = False

    def end_line() -> None:
        nonlocal mid_line
        if mid_line:
            say()
        mid_line = False

    def show(event: "Event") -> None:
        nonlocal mid_line
        with contextlib.suppress(BrokenPipeError):  # raised again once the run is over
            if event.kind == "text":
                mid_line = True
                say(event.text, end="")
            elif event.kind not in ("thinking", "arguments"):
                end_line()
                progress.report(event)
            if event.kind == "discard" and event.characters:
                say("(That reply broke off. Disregard it.)", "yellow")

    try:
        result = agent.run_sync(message, user=user, conversation=conversation, on_event=show)
    finally:
        end_line()
    if result.status != "completed":
        remark(progress.summary(result), "dim")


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
                failed, cause = True, str(error) if isinstance(error, ToolrailError) else describe(error)
                remark(f"Error in {id}: {cause}", "red")
                if json:
                    say(as_json({"status": "error", "error": cause, "conversation": id}))
                continue
            if result is None:
                remark(f"{id} is left alone: another process has it, or it holds no message.")
            elif json:
                say(as_json(result))
            else:
                say(f"{id} {result.status}" + (f"\n{labelled('  ', result.text)}" if result.text else ""))
        delivered = _deliver(agent)
        if not quiet and (delivered or not due):
            remark(f"Sent {count(delivered, 'delivery', 'deliveries')}." if delivered else "Nothing is due.")
    raise typer.Exit(2 if failed else 0)


def _deliver(agent: "Agent") -> int:
    from toolrail.internals import host
    from toolrail.runtime import background_loop

    with contextlib.redirect_stdout(sys.stderr):
        return background_loop.wait_for(host(agent).deliveries.send_due(hurry=False))


def _advance(agent: "Agent", conversation: str, *, quiet: bool, named: bool) -> "Result[Any] | None":
    from toolrail.internals import host
    from toolrail.runtime import background_loop

    # A run in progress is due too. Waiting for it would hold up the rest, and pile up jobs under cron.
    work = host(agent).advance(conversation, None if quiet else progress.report, wait=False, resume=named)
    with contextlib.redirect_stdout(sys.stderr):
        return background_loop.wait_for(work)
