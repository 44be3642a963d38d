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
    from toolrail.journal.queries import Journal, database_of

    with contextlib.closing(Journal(db)) as journal:
        database_of(journal).engine()
        yield journal


def require_journal(agent: "Agent") -> None:
    """An agent makes its journal on first use, which would hide a wrong path or working folder."""
    from toolrail.journal.queries import database_of

    database = database_of(agent.journal)
    with open_journal(database.url.render_as_string(False) if database.postgres else database.name):
        pass
