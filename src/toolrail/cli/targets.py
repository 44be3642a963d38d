"""The arguments that name an agent or a journal, and opening that journal."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.values import filled

if TYPE_CHECKING:
    from toolrail import Agent, Journal

App = Annotated[str, typer.Argument(metavar="APP", help="The agent: app.py:agent or package.module:agent.")]
Db = Annotated[
    str | None,
    typer.Option(
        callback=filled,
        help="The journal: a path or a URL. By default the agent's, TOOLRAIL_DB or toolrail.db.",
    ),
]


@contextlib.contextmanager
def open_journal(db: str | None) -> Iterator["Journal"]:
    """Never creates one."""
    from toolrail.journal import Journal
    from toolrail.journal.store import Store

    with contextlib.closing(Journal(db)) as journal:
        Store(journal).open()
        yield journal


def require_journal(agent: "Agent") -> None:
    """An agent makes its journal on first use, which would hide a wrong path or working folder."""
    from toolrail.internals import store_of

    with open_journal(store_of(agent).address):
        pass
