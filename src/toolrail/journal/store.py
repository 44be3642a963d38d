"""What toolrail's own commands, pages and hosts ask of a journal, beyond the public `Journal`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

from toolrail.core import events as e
from toolrail.core.state import Header
from toolrail.core.vocabulary import Block
from toolrail.errors import AccessError
from toolrail.journal import (
    approvals,
    audit,
    conversations,
    decisions,
    families,
    handover,
    handover_queue,
    mcp_conversations,
    prefixes,
    progress,
    snapshots,
    totals,
)
from toolrail.journal.conversations import Sender
from toolrail.journal.decisions import ReviewerDecision, UserDecision
from toolrail.journal.journal import Journal, database_of
from toolrail.journal.locks import key_of
from toolrail.journal.totals import Total
from toolrail.privacy.vault import Vault
from toolrail.records import Approval, CallRecord, Result
from toolrail.views.snapshot import Snapshot
from toolrail.views.timeline import Timeline, erased_timeline, timeline


class Store:
    """Named reads and writes on one journal. All of them block."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._database = database_of(journal)
        self._new_vault = journal._new_vault
        self.address, self.name = self._database.address, self._database.name
        self.is_postgres = self._database.postgres

    def open(self) -> None:
        """Connects now, so that a wrong address is refused before any work."""
        self._database.engine()

    def snapshot(self, conversation: str, agent: str | None = None, about: str | None = None) -> Snapshot:
        return snapshots.read(self._database, self._new_vault, conversation, agent, about)

    def news(self, snapshot: Snapshot) -> Iterator[e.Event]:
        return snapshots.news(self._database, snapshot)

    def header(self, conversation: str, agent: str) -> Header:
        return self._database.read(conversations.find, conversation, agent)

    def family(self, top: str) -> list[Header]:
        """A user's conversation, and those of the agents that it uses as tools."""
        with self._database.reading() as connection:
            ids = connection.scalars(conversations.family(top)).all()
            return [conversations.find(connection, id) for id in ids]

    def enter(self, conversation: str, agent: str, sender: Sender) -> Header:
        """Starts the conversation if need be. Raises if it is someone else's."""
        return self._database.write(lambda it: conversations.enter(it, conversation, agent, sender))

    def header_again(self, earlier: Header) -> Header:
        """Raises if that conversation has been erased, also if another one has its id since."""
        return self._database.read(conversations.find_again, earlier)

    def save_secrets(self, header: Header, vault: Vault) -> None:
        with self._database.writing() as connection:
            conversations.find_again(connection, header, lock=True)  # so that an erasure misses nothing
            conversations.save_secrets(connection, header.id, vault.unsaved)

    def vault(self, conversation: str, agent: str | None = None) -> Vault:
        with self._database.reading() as connection:
            vault = self._new_vault(conversations.find(connection, conversation, agent))
            vault.load(conversations.load_secrets(connection, conversation))
        return vault

    def post(self, conversation: str, event: e.Event, vault: Vault) -> None:
        """Puts an event into the mailbox, and stores the personal values that it has placeholders for."""
        with self._database.writing() as connection:
            conversations.find(connection, conversation, lock=True)
            conversations.post(connection, conversation, event)
            conversations.save_secrets(connection, conversation, vault.unsaved)

    def post_from_staff(self, conversation: str, event: e.HandoverEvent, vault: Vault) -> None:
        with self._database.writing() as connection:
            handover.post(connection, conversation, event, vault)

    def decide(
        self,
        id: str,
        decision: ReviewerDecision,
        *,
        by: str,
        reason: str | None = None,
        agent: str | None = None,
    ) -> Approval:
        """Stores a decision on an approval or a review, which `id` names, or whose call it names."""
        approval = self.journal.approval(id)
        decisions.check(approval, decision, by, reason)
        vault = self.vault(approval.conversation, agent)
        return decisions.record(self._database, approval, decision, vault, by=by, reason=reason)

    def confirmation(self, id: str) -> Approval:
        return self._database.read(approvals.find, id, approvals.FOR_USERS)

    def answer(self, id: str, decision: UserDecision, *, user: str | None, agent: str) -> Approval:
        """Stores a user's answer to a confirmation. The log keeps who decided, so it names nobody."""
        confirmation = self.confirmation(id)
        vault = self.vault(confirmation.conversation, agent)
        if confirmation.user != user:
            raise AccessError(f"Confirmation {id!r} belongs to another user.")
        return decisions.record(self._database, confirmation, decision, vault, by=None)

    def with_children(self, result: Result[Any]) -> Result[Any]:
        """Adds what waits in the agents that a conversation uses as tools, their unknown outcomes too."""
        id = result.conversation
        waiting = self.journal.approvals(conversation=id)
        shown = [it for it in waiting if it.kind == "approval" or it.conversation != id]
        return replace(result, approvals=shown, confirmations=self.journal.confirmations(conversation=id))

    def timeline(self, conversation: str) -> Timeline:
        record = self.journal.conversation(conversation)
        snapshot = None if record.erased else self.snapshot(conversation)
        calls = self.journal.calls(conversation=conversation)
        asked = self.journal.approvals(conversation=conversation, pending=False)
        asked += self.journal.confirmations(conversation=conversation, pending=False, reveal=False)
        if snapshot is None:
            return erased_timeline(record, calls, asked)
        return timeline(record, snapshot, calls, asked)

    def prefixes(self, digests: Collection[str]) -> list[Block]:
        return self._database.read(prefixes.load, digests)

    def totals(self, since: date, agent: str) -> list[Total]:
        return self._database.read(totals.read, since, [agent])

    def changed_calls(self, wanted: audit.CallFilter, since: float) -> list[CallRecord]:
        return self._database.read(audit.changed_calls, wanted, since)

    def positions(self, numbers: Collection[int]) -> dict[int, int]:
        return self._database.read(progress.positions, numbers)

    def top_number(self, conversation: str) -> int | None:
        return self._database.read(families.top_number, conversation)

    def id_of(self, number: int) -> str | None:
        return self._database.read(families.id_of, number)

    def mark(self) -> str:
        """Tells this journal from others, wherever it is opened from, and gives nothing of it away."""
        return self._database.keyring.keyed_hash("journal")

    def is_due(self, conversation: str) -> bool:
        return self._database.read(progress.is_due, conversation)

    def is_locked(self, conversation: str) -> bool:
        return self._database.read(progress.is_locked, key_of(conversation))

    def tops(self, ids: Sequence[str]) -> list[str]:
        return self._database.read(families.tops, ids)

    def due_children(self, top: str) -> list[str]:
        return self._database.read(families.due_children, top)

    def with_staff(
        self, agents: Sequence[str] | None, user: str | None, conversation: str | None, limit: int | None
    ) -> list[handover_queue.Held]:
        return self._database.read(handover_queue.waiting, agents, user, conversation, limit)

    def mcp_conversation(self, agent: str, user: str | None) -> str:
        return self._database.write(partial(mcp_conversations.current, agent=agent, user=user))

    def mcp_call(self, agent: str, user: str | None, id: str) -> tuple[str, str] | None:
        return self._database.read(mcp_conversations.holding, agent, user, id)

    def mcp_due(self, agent: str, user: str | None) -> list[str]:
        return self._database.read(mcp_conversations.due, agent, user)
