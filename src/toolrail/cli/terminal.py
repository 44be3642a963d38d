"""Keeps text from users, tools and the model from steering the terminal."""

import contextlib
import json
import os
import shutil
import textwrap
from decimal import Decimal
from typing import Any

import typer

from toolrail.display import as_json as as_json
from toolrail.display import plain as plain


def line(text: str, width: int | None = None) -> str:
    """Like `plain`, but on one line, so that it cannot pose as another. It is cut at `width`."""
    text = plain(text).replace("\n", "\\n").replace("\t", "\\t")
    return text if width is None or len(text) <= width else f"{text[: width - 3]}..."


def columns() -> int:
    return max(shutil.get_terminal_size((110, 24)).columns, 60)


def say(text: str = "", colour: str | None = None, *, err: bool = False, end: str = "\n") -> None:
    """Prints any text safely."""
    text = plain(text)
    if colour and not os.environ.get("NO_COLOR"):
        text = typer.style(text, dim=True) if colour == "dim" else typer.style(text, fg=colour)
    typer.echo(text + end, err=err, nl=False)


def remark(text: str, colour: str | None = None) -> None:
    """Prints to stderr. Work goes on if nobody reads it."""
    with contextlib.suppress(BrokenPipeError):
        say(text, colour, err=True)


def labelled(label: str, text: str) -> str:
    """Wraps `text` beside its label. None of its lines reaches the margin, where it could pose as a label."""
    wrap = textwrap.TextWrapper(columns() - len(label), break_on_hyphens=False).wrap
    lines = [part for whole in plain(text).split("\n") for part in wrap(whole) or [""]]
    return label + f"\n{' ' * len(label)}".join(lines)


def compact(value: Any) -> str:
    """A JSON value for people."""
    return json.dumps(value, ensure_ascii=False)


def dollars(cost: Decimal | None) -> str:
    return "cost unknown" if cost is None else f"${cost:.4f}"
