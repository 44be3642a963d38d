"""`Journal`: the audit log, the approval queue and erasure, for anyone who can reach the database."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Unpack

import sqlalchemy as sa

from toolrail.core.state import Header
from toolrail.errors import NotFoundError, SetupError
from toolrail.journal.db.database import Database
from toolrail.journal.db.resealing import EncryptingDatabase
from toolrail.journal.log import approvals, conversations, erasure, outbox
from toolrail.journal.log.erasure import Erasure
from toolrail.journal.log.outbox import Undelivered
from toolrail.journal.queries import audit, search_index
from toolrail.journal.queries.audit import CallFilter
from toolrail.records import Approval, CallRecord, ConversationRecord, Message

if TYPE_CHECKING:  # loading the detectors is slow, and most commands need none
    from toolrail.privacy.vault import Vault

_PAGE = 1000


class Journal:
    """Its methods block while they query. With `create=False`, a missing journal is an error."""

    def __init__(self, db: str | os.PathLike[str] | None = None, *, create: bool = False) -> None:
        kind = EncryptingDatabase if create else Database
        self._database = kind(db, create=create)
        self._new_vault: Callable[[Header], Vault] = _default_vault

    def calls(self, *, limit: int | None = None, **wanted: Unpack[CallFilter]) -> list[CallRecord]:
        """Rows of the audit log, oldest first. `limit` keeps the newest."""
        if limit is None:
            return list(self.iter_calls(**wanted))
        with self._database.reading() as connection:
            return audit.latest_calls(connection, wanted, limit)

    def iter_calls(self, **wanted: Unpack[CallFilter]) -> Iterator[CallRecord]:
        """Like `calls`, a page at a time, for a log that does not fit in memory."""
        after = (0.0, "")
        while True:
            with self._database.reading() as connection:
                page = audit.calls_after(connection, wanted, after, _PAGE)
            yield from (call for _, call in page)
            if len(page) < _PAGE:
                return
            after = (page[-1][0], page[-1][1].id)

    def approvals(
        self,
        *,
        agents: Sequence[str] | None = None,
        user: str | None = None,
        conversation: str | None = None,
        pending: bool = True,
        reveal: bool = False,
        limit: int | None = None,
    ) -> list[Approval]:
        """Approvals and unknown outcomes, oldest first. `reveal` puts real values in, for a reviewer."""
        with self._database.reading() as connection:
            found = approvals.search(
                connection, pending=pending, agents=agents, conversation=conversation, user=user, limit=limit
            )
            return [_revealed(connection, approval) for approval in found] if reveal else found

    def confirmations(
        self,
        *,
        conversation: str | None = None,
        user: str | None = None,
        pending: bool = True,
        reveal: bool = True,
    ) -> list[Approval]:
        """What users have been asked to confirm, oldest first, with the real values to show them."""
        with self._database.reading() as connection:
            found = approvals.search(
                connection, pending=pending, kinds=approvals.FOR_USERS, conversation=conversation, user=user
            )
            return [_revealed(connection, it) for it in found] if reveal else found

    def approval(self, id: str, *, reveal: bool = False) -> Approval:
        """By its own id or its call's."""
        with self._database.reading() as connection:
            found = approvals.find(connection, id)
            return _revealed(connection, found) if reveal else found

    def conversations(
        self,
        *,
        agents: Sequence[str] | None = None,
        user: str | None = None,
        status: str | None = None,
        consented: bool = False,
        containing: str | None = None,
        before: datetime | None = None,
        limit: int | None = None,
    ) -> list[ConversationRecord]:
        """Lists conversations, newest first.

        `containing` is an id, a user, a personal value, or words from messages, calls and results. A search
        first brings the index up to date, so it writes.
        """
        if containing:
            search_index.catch_up(self._database)
        with self._database.reading() as connection:
            return audit.latest_conversations(
                connection,
                agents=agents,
                user=user,
                status=status,
                consented=consented,
                containing=containing,
                before=before,
                limit=limit,
            )

    def conversation(self, id: str) -> ConversationRecord:
        with self._database.reading() as connection:
            found = audit.latest_conversations(connection, id=id) if id.isprintable() else []
        if not found:
            raise NotFoundError(f"There is no conversation {id!r}.")
        return found[0]

    def messages(self, conversation: str, *, reveal: bool = False) -> list[Message]:
        """What was said, in order, as the customer sees it. `reveal` shows the values that they typed."""
        from toolrail.journal.log import snapshots
        from toolrail.views.messages import messages

        return list(
            messages(snapshots.read(self._database, self._new_vault, conversation, None), reveal=reveal)
        )

    def due(self, *, agent: str | None = None) -> list[str]:
        """The conversations that `resume` has something to do for."""
        with self._database.reading() as connection:
            return conversations.due(connection, agent)

    def deliveries(
        self,
        *,
        agents: Sequence[str] | None = None,
        conversation: str | None = None,
        failed: bool = False,
        limit: int | None = None,
    ) -> list[Undelivered]:
        """The deliveries that have not arrived, oldest first. With `failed`, only those given up."""
        return self._database.read(outbox.undelivered, agents, conversation, failed, limit)

    def resend(self, id: str | None = None, *, destination: str | None = None) -> int:
        """Makes a delivery due again, or with no `id` all that have not arrived. Returns how many."""
        with self._database.writing() as connection:
            return outbox.send_again(connection, id, destination)

    def discard_delivery(self, id: str, *, destination: str | None = None) -> int:
        """Drops a delivery unsent. Returns for how many destinations it was still waiting."""
        with self._database.writing() as connection:
            return outbox.discard(connection, id, destination)

    def erase(
        self,
        *,
        user: str | None = None,
        conversation: str | None = None,
        before: datetime | None = None,
        force: bool = False,
    ) -> Erasure:
        """Erases the conversations that match, and frees their ids. `before` is about their last activity."""
        if user is None and conversation is None and before is None:
            raise SetupError("Say what to erase: a user, a conversation, or all before a time.")
        if conversation is not None:
            try:
                self.conversation(conversation)
            except NotFoundError as error:
                erasure.scrub_files(self._database)  # an erasure of it may have failed just before that
                raise NotFoundError(f"{error} If it was erased, its id is gone too.") from None
        return erasure.erase(self._database, user=user, conversation=conversation, before=before, force=force)

    def close(self) -> None:
        self._database.close()


def _default_vault(header: Header) -> "Vault":
    from toolrail.privacy import Redactor
    from toolrail.privacy.vault import Vault

    return Vault(Redactor(), header.salt)


def _revealed(connection: sa.Connection, approval: Approval) -> Approval:
    vault = conversations.load_vault(connection, approval.conversation, _default_vault)
    return replace(
        approval, arguments=vault.reveal(approval.arguments), summary=vault.reveal(approval.summary)
    )
