"""`export`, `erase`, `backup`, `restore` and `migrate`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli.progress import Json
from toolrail.cli.targets import Db, open_journal
from toolrail.cli.terminal import as_json, remark, say
from toolrail.cli.times import parse_time
from toolrail.cli.values import filled
from toolrail.display import count
from toolrail.errors import SetupError

commands = typer.Typer()


@commands.command()
def export(user: Annotated[str, typer.Option(callback=filled, help="Whose data.")], db: Db = None) -> None:
    """Print all that the journal holds about one user, as JSON with real values."""
    from toolrail.journal.store import Store

    with open_journal(db) as journal:
        held = {"conversations": Store(journal).export(user), "ledger": journal.ledger(user=user)}
    say(as_json({"user": user, "exported_at": datetime.now(UTC), **held}))
    if not any(held.values()):
        remark(f"The journal holds nothing about {user!r}.")


@commands.command()
def erase(
    user: Annotated[
        str | None, typer.Option(callback=filled, help="All of this user's conversations.")
    ] = None,
    conversation: Annotated[str | None, typer.Option(help="This conversation.")] = None,
    older_than: Annotated[
        str | None, typer.Option(help="All with no activity since this age or time: 90d, 2026-03-01.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Also those with open work.")] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """Remove the content of conversations for good, and free their ids.

    Several options narrow each other. Exits with 1 if any was skipped for its open work.
    """
    if user is None and conversation is None and older_than is None:
        raise SetupError("Say what to erase: --user, --conversation or --older-than.")
    before = parse_time("--older-than", older_than)
    if before and before > before.now(before.tzinfo):
        raise SetupError(f"--older-than {older_than} lies in the future, and would erase everything.")
    with open_journal(db) as journal:
        done = journal.erase(user=user, conversation=conversation, before=before, force=force)
    say(as_json(done) if json else f"Erased {count(len(done.erased), 'conversation')}.")
    for id in done.skipped:
        remark(f"Skipped {id}: work is open in it, or its customer still waits. Settle that, or use --force.")
    raise typer.Exit(1 if done.skipped else 0)


@commands.command()
def backup(
    target: Annotated[Path, typer.Argument(help="A new file, or a folder that exists.")], db: Db = None
) -> None:
    """Copy a SQLite journal, also while it is in use."""
    from toolrail.journal import backups

    say(f"Wrote {backups.back_up(db, target)}.")


@commands.command()
def restore(
    file: Annotated[Path | None, typer.Argument(help="The backup of a SQLite journal.")] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="The journal is back already, as after pg_restore.")
    ] = False,
    db: Db = None,
) -> None:
    """Put a backup back. The journal is then paused, and what was open in it is in doubt.

    Stop every process that uses the journal first.
    """
    from toolrail.journal import backups

    if in_place == (file is not None):
        raise SetupError("Name either the backup, or --in-place if you have put it back yourself.")
    if file is None:
        backups.declare_restored(db)
    elif kept := backups.restore(db, file):
        say(
            f"The journal that it replaces is kept as {kept}. Erasure does not reach that; delete it in time."
        )
    with open_journal(db) as journal:
        doubts = sum(it.kind == "review" for it in journal.approvals())
    say(f"The journal is restored and paused, with {count(doubts, 'call')} in doubt (`toolrail approvals`).")
    say("Enter the side effects and repeat the erasures since the backup, then run `toolrail unpause`.")


@commands.command()
def migrate(db: Db = None) -> None:
    """Bring a journal to this version's format."""
    from toolrail.journal.db.database import upgrade

    name, before, after, lacks_ledger = upgrade(db)
    try:
        if lacks_ledger:
            with open_journal(db):  # which builds it
                pass
    except SetupError as error:
        remark(f"The first process that has the journal's key will finish the upgrade. {error}")
    if before == after:
        say(f"The journal at {name} is up to date (format {after}).")
    else:
        say(f"Migrated the journal at {name} from format {before} to {after}.")
