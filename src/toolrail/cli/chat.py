"""`chat`: a conversation in the terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import typer

from toolrail.cli import progress
from toolrail.cli.progress import Verbose, working_agent
from toolrail.cli.running import Conversation, Data, User, utf8_stdin
from toolrail.cli.targets import App, Db
from toolrail.cli.terminal import remark, say
from toolrail.cli.values import parse_json
from toolrail.errors import ConflictError, ModelError, NotFoundError

if TYPE_CHECKING:
    from toolrail import Agent, Approval, Result
    from toolrail.events import Event

commands = typer.Typer()


@commands.command()
def chat(
    app: App,
    user: User = None,
    conversation: Conversation = None,
    data: Data = None,
    db: Db = None,
    verbose: Verbose = False,
) -> None:
    """Talk to an agent, with streamed answers. Ctrl-C stops an answer, and Ctrl-D leaves."""
    from toolrail.journal.log.codec import new_id

    conversation = new_id("conv") if conversation is None else conversation
    interactive = sys.stdin.isatty()
    with working_agent(app, db, verbose=verbose) as agent, utf8_stdin():
        remark(f"Talking to {agent.name} in conversation {conversation}. Ctrl-D leaves.", "dim")
        talk = _Talk(agent, user, conversation, parse_json("--data", data))
        talk.ask(agent.journal.confirmations(conversation=conversation))
        for typed in _typed() if interactive else sys.stdin:
            if not typed.strip():
                continue
            try:
                talk.take(typed.strip())
            except (ModelError, ConflictError, NotFoundError, KeyboardInterrupt) as error:
                if not interactive:
                    raise
                progress.print_notice(error)
                remark("Stopped." if isinstance(error, KeyboardInterrupt) else f"Error: {error}", "red")


class _Talk:
    """One user's side of a conversation. It knows which confirmations they have been shown."""

    def __init__(self, agent: "Agent", user: str | None, conversation: str, data: Any) -> None:
        self._agent, self._user = agent, user
        self._send = partial(agent.run_sync, user=user, conversation=conversation, data=data)
        self._shown: list[str] = []

    def ask(self, confirmations: list["Approval"]) -> None:
        own = [it for it in confirmations if it.user == self._user]
        self._shown = [it.id for it in own]
        for it in own:
            id = f" {it.id}" if len(own) > 1 else ""
            progress.print_confirmation(it, f"Type /confirm{id} or /decline{id}.")

    def take(self, typed: str) -> None:
        """Sends a message, or answers a confirmation. A plain "yes" is only ever a message."""
        word, *named = typed.split(maxsplit=1)
        answers = {"/confirm": self._agent.confirm_sync, "/decline": self._agent.decline_sync}
        if word in answers:
            result = _streamed(partial(answers[word], self._meant(named), user=self._user))
        else:
            result = _streamed(partial(self._send, typed))
        if notice := progress.notice_of(result):
            say(notice)
        progress.print_receipts(result)
        self.ask(result.confirmations)
        if result.status != "completed":
            remark(progress.summary(result), "dim")

    def _meant(self, named: list[str]) -> str:
        if not self._shown:
            raise NotFoundError("Nothing waits for your confirmation.")
        meant = named or self._shown
        if len(meant) > 1 or meant[0] not in self._shown:
            raise NotFoundError(f"Add the id of the one that you mean: {', '.join(self._shown)}.")
        return meant[0]


def _typed() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives `input` line editing and history)
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")
    say()


def _streamed(run: Callable[..., "Result[Any]"]) -> "Result[Any]":
    """Prints a run's text and progress as they come."""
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
                mid_line = not event.text.endswith("\n")
                say(event.text, end="")
            elif event.kind not in ("thinking", "arguments"):
                end_line()
                progress.report(event)
            if event.kind == "discard" and event.characters:
                say("(That reply broke off. Disregard it.)", "yellow")

    try:
        return run(on_event=show)
    finally:
        end_line()
