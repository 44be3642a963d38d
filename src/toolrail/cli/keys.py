"""`keys`: making a key, encrypting a journal and rotating its key."""

import contextlib

import typer

from toolrail.cli.targets import Db
from toolrail.cli.terminal import remark, say
from toolrail.display import count

commands = typer.Typer()
key_commands = typer.Typer(help="Make a key, encrypt a journal and rotate its key.", no_args_is_help=True)
commands.add_typer(key_commands, name="keys")


@key_commands.command()
def new() -> None:
    """Print a new key for TOOLRAIL_KEY."""
    from toolrail.journal.db.encryption import new_key

    say(new_key())
    remark(
        "Keep it apart from the journal and its backups. Without it, an encrypted journal cannot be opened."
    )


@key_commands.command()
def encrypt(db: Db = None) -> None:
    """Encrypt a journal's personal values under TOOLRAIL_KEY.

    If it is interrupted, run it again.
    """
    _reseal(db)


@key_commands.command()
def rotate(db: Db = None) -> None:
    """Move a journal to a new key, with TOOLRAIL_KEY set to NEW,OLD.

    Give running processes both keys first. If it is interrupted, run it again.
    """
    _reseal(db)
    say("It now needs only the first key in TOOLRAIL_KEY. Older backups still need the old one.")


def _reseal(db: str | None) -> None:
    from toolrail.journal.db.database import Database, upgrade
    from toolrail.journal.db.resealing import reseal

    name, before, after, _ = upgrade(db)
    if before != after:
        say(f"Migrated the journal at {name} from format {before} to {after}.")
    with contextlib.closing(Database(db, create=False)) as database:
        changed = reseal(database)
    say(f"The journal at {name} is encrypted; {count(changed, 'value')} had to be changed.")
