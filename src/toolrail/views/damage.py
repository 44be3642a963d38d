"""The error for a conversation whose stored rows make no sense."""

import contextlib
from collections.abc import Iterator

from toolrail.errors import JournalError


@contextlib.contextmanager
def naming_damage(conversation: str) -> Iterator[None]:
    """Goes around the parsing or folding of stored rows. The error quotes none, as they may be personal.

    Fetch all rows first. A cursor left half read pins its SQLite connection to an old state, and the next
    write on that connection fails.
    """
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as cause:
        error = JournalError(
            f"Conversation {conversation!r} has a damaged row in the journal ({type(cause).__name__}). "
            "Restore the row from a backup, or erase the conversation with --force."
        )
        error.conversation = conversation
        raise error from cause
