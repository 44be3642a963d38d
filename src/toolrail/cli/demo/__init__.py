"""`demo`."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli import progress
from toolrail.cli.terminal import labelled, say
from toolrail.errors import SetupError

if TYPE_CHECKING:
    from toolrail import Agent

commands = typer.Typer()

CUSTOMER = "CUST-00123"
COMPLAINT = "The lamp in order ORD-088412 arrived broken. Please refund it, and confirm by email."
AFTERTHOUGHT = "I have moved to 7 Sample Square, Exampleton."
_BANNERS = {
    True: "This is a demo. The model is scripted, not Claude, and understands only a few requests.",
    False: "This is a demo. The sample conversations are scripted; new messages go to the model.",
}


@commands.command()
def demo(
    message: Annotated[str | None, typer.Argument(help="What the customer writes.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Open the console on sample conversations.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port for --serve.")] = 8000,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Use the script even if a key is set.")
    ] = False,
    keep: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the journal, shop and outbox in a new folder.")
    ] = None,
    verbose: progress.Verbose = False,
) -> None:
    """Watch the support agent handle a damaged order. It needs no API key."""
    if serve and message is not None:
        raise SetupError("--serve takes no message. Write it on the chat page instead.")
    if serve:
        from toolrail.server import create_app  # noqa: F401 (names a missing extra before any work is done)

    from toolrail.cli.demo import script, walkthrough
    from toolrail.demo import build_agent

    scripted = scripted or not (os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN"))
    with _folder(keep) as folder:
        say(labelled("", _who_answers(scripted)), "yellow")
        agent = build_agent(folder, client=script.client() if scripted else None)
        if serve:
            return _serve(agent, folder, port, _BANNERS[scripted])
        with progress.closing(agent), progress.logs(verbose=verbose):
            messages = (COMPLAINT, AFTERTHOUGHT) if message is None else (message,)
            walkthrough.walk(agent, CUSTOMER, *messages)
    if keep:
        return say(f"\nNext: toolrail show --db {keep / 'toolrail.db'}")
    return say(
        "\nNext: `toolrail demo --serve` opens the console, and `toolrail init` starts your own agent."
    )


def _who_answers(scripted: bool) -> str:
    if scripted:
        return (
            "The model's side is scripted, not Claude, and its tokens and costs are simulated. The tools, "
            "checks, approvals and journal are real. Set ANTHROPIC_API_KEY to use Claude."
        )
    if os.environ.get("ANTHROPIC_BASE_URL"):
        return "The model is whichever the server in ANTHROPIC_BASE_URL runs. Costs assume Claude's prices."
    return "The model is Claude, on your API key. Each run is capped at $0.50."


@contextlib.contextmanager
def _folder(keep: Path | None) -> Iterator[Path]:
    if keep is None:
        # SIGTERM then unwinds as Ctrl-C does, which removes the folder.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with tempfile.TemporaryDirectory(prefix="toolrail-demo-") as folder:
                yield Path(folder)
        finally:
            signal.signal(signal.SIGTERM, before)
    elif keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise SetupError(f"{keep} is in use, and the demo needs a fresh shop. Give --keep a new folder.")
    else:
        yield keep


def _serve(agent: "Agent", folder: Path, port: int, banner: str) -> None:
    from toolrail.cli import serve
    from toolrail.cli.demo import samples, script

    say("Making sample conversations, which are always scripted...", "dim")
    samples.seed(folder)
    serve.serve_agents(
        [agent],
        port=port,
        tokens_file=folder / "tokens",
        chat_as=CUSTOMER,
        banner=banner,
        samples=script.SAMPLES,
    )
