"""`Journal`: the audit log, the approval queue and erasure, for anyone who can reach the database."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Unpack

import sqlalchemy as sa

from toolrail.core.state import Header
from toolrail.errors import NotFoundError, SetupError
from toolrail.journal.db.database import Database
from toolrail.journal.db.resealing import encrypt_old_values
from toolrail.journal.ledger import entries, pauses, restores
from toolrail.journal.ledger import upgrade as ledger_upgrade
from toolrail.journal.ledger.entries import LedgerFilter
from toolrail.journal.log import approvals, conversations, erasure, outbox
from toolrail.journal.log.decisions import MAX_REASON
from toolrail.journal.log.erasure import Erasure
from toolrail.journal.log.outbox import Undelivered
from toolrail.journal.queries import audit, search_index
from toolrail.journal.queries.audit import CallFilter
from toolrail.options import check_name
from toolrail.records import Approval, CallRecord, ConversationRecord, LedgerEntry, Message, Pause, revealed

if TYPE_CHECKING:  # loading the detectors is slow, and most commands need none
    from toolrail.privacy.vault import Vault

_PAGE = 1000


class Journal:
    """Its methods block while they query. With `create=False`, a missing journal is an error."""

    def __init__(self, db: str | os.PathLike[str] | None = None, *, create: bool = False) -> None:
        checks = (ledger_upgrade.finish, partial(restores.notice, for_agent=create))
        self._database = Database(
            db, create=create, checks=checks, chores=[encrypt_old_values] if create else []
        )
        self._new_vault: Callable[[Header], Vault] = lambda header: conversations.default_vault(header.salt)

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

    def ledger(self, **wanted: Unpack[LedgerFilter]) -> list[LedgerEntry]:
        """The side effects that have started or were recorded, by the time of their effect."""
        return list(self.iter_ledger(**wanted))

    def iter_ledger(self, **wanted: Unpack[LedgerFilter]) -> Iterator[LedgerEntry]:
        """Like `ledger`, a page at a time."""
        for name in wanted.keys() - LedgerFilter.__optional_keys__:
            raise SetupError(f"The ledger has no filter {name!r}.")
        after = (-math.inf, "")
        while page := self._database.read(entries.page, wanted, after, _PAGE):
            yield from (entry for _, entry in page)
            after = (page[-1][0], page[-1][1].call_id)

    def pause(
        self, *, tool: str | None = None, agent: str | None = None, by: str, reason: str | None = None
    ) -> None:
        """Stops a tool, an agent, or with neither all, in every process from the moment that this returns."""
        _check_pause(tool, agent, by, reason)
        with self._database.writing() as connection:
            pauses.pause(connection, tool, agent, by, reason)

    def unpause(
        self, *, tool: str | None = None, agent: str | None = None, by: str, reason: str | None = None
    ) -> int:
        """Lifts the pauses of that tool or agent, or with neither all. Returns how many there were."""
        _check_pause(tool, agent, by, reason)
        return pauses.lift(self._database, tool, agent, by, reason)

    def pauses(self, *, active: bool = True) -> list[Pause]:
        """Those in force, oldest first, or all that there have been."""
        with self._database.reading() as connection:
            return pauses.listed(connection, active=active)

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


def _revealed(connection: sa.Connection, approval: Approval) -> Approval:
    vault = conversations.load_vault_for(connection, approval.conversation, approval)
    return revealed(approval, vault.reveal)


def _check_pause(tool: str | None, agent: str | None, by: str, reason: str | None) -> None:
    check_name("by", by)
    for what, name in (("tool", tool), ("agent", agent)):
        if name is not None:
            check_name(what, name)
    if reason is not None and not (
        isinstance(reason, str) and reason.isprintable() and len(reason) <= MAX_REASON
    ):
        raise SetupError(f"A reason is one line of at most {MAX_REASON:,} characters.")
