"""Finds the agent that a command names."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.errors import SetupError

if TYPE_CHECKING:
    from toolrail import Agent

App = Annotated[str, typer.Argument(metavar="APP", help="The agent: app.py:agent or package.module:agent.")]
Db = Annotated[str | None, typer.Option(help="The journal: a path or a URL.")]


def load_agent(app: str, db: str | None = None) -> "Agent":
    source, _, name = app.partition(":")
    path = Path(source)
    sys.path.insert(0, str(path.resolve().parent if path.suffix == ".py" else Path.cwd()))
    try:
        agent: Agent = getattr(
            importlib.import_module(path.stem if path.suffix == ".py" else source), name or "agent"
        )
    except (ImportError, AttributeError) as error:
        raise SetupError(f"{app} cannot be loaded: {error}") from None
    return agent.replace(db=db) if db else agent
