"""`Store`: the one way into a journal for the rest of toolrail. No SQL is written above it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.state import Header
from toolrail.errors import AccessError
from toolrail.journal.db import postgres
from toolrail.journal.db.locks import Locks, NoLocks, key_of
from toolrail.journal.journal import Journal
from toolrail.journal.ledger import claims, entries, pauses, pools, recorded, sums
from toolrail.journal.log import (
    approvals,
    chats,
    completions,
    conversations,
    decisions,
    handover,
    mcp_conversations,
    outbox,
    snapshots,
    totals,
)
from toolrail.journal.log.checkpoints import Loaded, StateCache
from toolrail.journal.log.conversations import Sender
from toolrail.journal.log.decisions import Edit, ReviewerDecision, UserDecision
from toolrail.journal.log.snapshots import NewVault
from toolrail.journal.log.writer import Writer
from toolrail.journal.queries import (
    activity,
    audit,
    export,
    measures,
    metrics,
    search,
    search_index,
    sessions,
    surroundings,
)
from toolrail.journal.queries.decisions import made, of_requests
from toolrail.privacy.vault import Vault
from toolrail.records import Approval, Result
from toolrail.views.snapshot import Snapshot
from toolrail.views.timeline import Timeline, erased_timeline, timeline

P = ParamSpec("P")
T = TypeVar("T")


def _reading(query: Callable[Concatenate[sa.Connection, P], T]) -> Callable[Concatenate["Store", P], T]:
    """Makes a method of a query, which gets a connection in place of `self`."""

    def method(store: "Store", /, *arguments: P.args, **options: P.kwargs) -> T:
        with store._database.reading() as connection:
            return query(connection, *arguments, **options)

    return method


def _writing(work: Callable[Concatenate[sa.Connection, P], T]) -> Callable[Concatenate["Store", P], T]:
    """Like `_reading`, in a transaction of its own."""

    def method(store: "Store", /, *arguments: P.args, **options: P.kwargs) -> T:
        with store._database.writing() as connection:
            return work(connection, *arguments, **options)

    return method


def _revealing(
    query: Callable[Concatenate[sa.Connection, NewVault, P], T],
) -> Callable[Concatenate["Store", P], T]:
    """Like `_reading`, for a query that shows personal values."""

    def method(store: "Store", /, *arguments: P.args, **options: P.kwargs) -> T:
        with store._database.reading() as connection:
            return query(connection, store._new_vault, *arguments, **options)

    return method


class Store:
    """Named reads and writes, beyond those of the public `Journal`. All of them block; see `run`."""

    def __init__(self, journal: Journal) -> None:
        self.journal, self._database, self._new_vault = journal, journal._database, journal._new_vault
        self.address, self.name = self._database.address, self._database.name
        self.is_postgres = self._database.postgres
        self.run = self._database.run

    @classmethod
    def for_agent(cls, db: str | os.PathLike[str] | None, new_vault: NewVault) -> "Store":
        """Its journal is made on first use, and read by that agent's rules for personal data."""
        journal = Journal(db, create=True)
        journal._new_vault = new_vault
        return cls(journal)

    async def listen(self, heard: Callable[[], object]) -> None:
        """With PostgreSQL, calls `heard` whenever another process has posted a decision or a result."""
        if self.is_postgres:
            await postgres.listen_for_mail(await self.run(self._database.engine), heard)

    def locks(self, *, scheduled: bool = False) -> Locks:
        """With workers, their scheduler takes the place of the locks."""
        return NoLocks(self._database) if scheduled else Locks(self._database)

    def take(
        self,
        conversation: str,
        agent: str,
        sender: Sender | None,
        known: Callable[[Header], Loaded],
        outgoing: Callable[[Header], outbox.Outgoing | None],
        about: str | None,
    ) -> Writer:
        return Writer.take(self._database, conversation, agent, sender, known, outgoing, about)

    def open(self) -> None:
        """Connects now, so that a wrong address is refused before any work."""
        self._database.engine()

    def snapshot(self, conversation: str, agent: str | None = None, about: str | None = None) -> Snapshot:
        return snapshots.read(self._database, self._new_vault, conversation, agent, about)

    def news(self, snapshot: Snapshot) -> Iterator[e.Event]:
        return snapshots.news(self._database, snapshot)

    def family(self, top: str) -> list[Header]:
        """A user's conversation, and those of the agents that it uses as tools."""
        with self._database.reading() as connection:
            ids = connection.scalars(conversations.family(top)).all()
            return [conversations.find(connection, id) for id in ids]

    def save_secrets(self, header: Header, vault: Vault) -> None:
        with self._database.writing() as connection:
            conversations.find_again(connection, header, lock=True)  # so that an erasure misses nothing
            conversations.save_secrets(connection, header.id, vault.unsaved)

    def vault(self, conversation: str, agent: str | None = None) -> Vault:
        with self._database.reading() as connection:
            empty = self._new_vault(conversations.find(connection, conversation, agent))
            return conversations.load_vault(connection, conversation, empty)

    def loaded(self, conversation: str, cache: StateCache) -> tuple[Header, Loaded]:
        """Like `vault`, but it reads only the values that the cache does not have."""
        with self._database.reading() as connection:
            header = conversations.find(connection, conversation)
            loaded = cache.take(header) or Loaded(self._new_vault(header))
            loaded.load_secrets(connection, header)
        return header, loaded

    def post(self, conversation: str, event: e.Event, vault: Vault) -> None:
        """Puts an event into the mailbox, and stores the personal values that it has placeholders for."""
        with self._database.writing() as connection:
            conversations.find(connection, conversation, lock=True)
            conversations.post(connection, conversation, event)
            conversations.save_secrets(connection, conversation, vault.unsaved)

    def post_late(self, conversation: str, results: Sequence[Callable[[Vault], e.CallFinished]]) -> None:
        completions.post_late(self._database, conversation, results, self._new_vault)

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
        return self.record_decision(approval, decision, vault, by=by, reason=reason)

    def record_decision(
        self,
        approval: Approval,
        decision: ReviewerDecision | UserDecision,
        vault: Vault,
        *,
        by: str | None,
        reason: str | None = None,
        edit: Edit | None = None,
    ) -> Approval:
        return decisions.record(self._database, approval, decision, vault, by=by, reason=reason, edit=edit)

    def confirmation(self, id: str) -> Approval:
        return self._database.read(approvals.find, id, approvals.FOR_USERS)

    def answer(self, id: str, decision: UserDecision, *, user: str | None, agent: str) -> Approval:
        """Stores a user's answer to a confirmation. The log keeps who decided, so it names nobody."""
        confirmation = self.confirmation(id)
        vault = self.vault(confirmation.conversation, agent)
        if confirmation.user != user:
            raise AccessError(f"Confirmation {id!r} belongs to another user.")
        return self.record_decision(confirmation, decision, vault, by=None)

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
        return timeline(record, snapshot, calls, asked, [self.timeline(id) for id in snapshot.state.children])

    def lift_pause(self, tool: str | None, agent: str | None, *, by: str) -> None:
        """Unlike `Journal.unpause`, it leaves the narrower ones."""
        pauses.lift(self._database, tool, agent, by, None, exactly=True)

    def export(self, user: str) -> list[dict[str, Any]]:
        """All that is held of each of a user's conversations, with real values."""
        return export.conversations_of(self._database, self._new_vault, user)

    def mark(self) -> str:
        """Tells this journal from others, wherever it is opened from, and gives nothing of it away."""
        return self._database.keyring.keyed_hash("journal")

    def is_locked(self, conversation: str) -> bool:
        return self._database.read(conversations.is_locked, key_of(conversation))

    def catch_up(self, seconds: float) -> bool:
        """Works on the search index for about so long. Returns whether it is now complete."""
        return search_index.catch_up(self._database, seconds)

    # Conversations
    header = _reading(conversations.find)
    header_again = _reading(conversations.find_again)
    enter = _writing(conversations.enter)
    prefixes = _reading(conversations.prefixes)
    positions = _reading(conversations.positions)
    top_number = _reading(conversations.top_number)
    id_of = _reading(conversations.id_of)
    is_due = _reading(conversations.is_due)
    tops = _reading(conversations.tops)
    due_children = _reading(conversations.due_children)
    chat_conversation = _writing(chats.conversation_at)
    mcp_conversation = _writing(mcp_conversations.current)
    mcp_call = _reading(mcp_conversations.holding)
    mcp_due = _reading(mcp_conversations.due)

    # What comes between runs
    conversation_of = _reading(completions.conversation_of)
    complete = _writing(completions.record)
    post_from_staff = _writing(handover.post)
    handovers = _reading(handover.held)

    # The ledger
    record = _writing(entries.record)
    record_once = _writing(recorded.enter)
    known_pools = _writing(pools.known)
    ledger_sums = _reading(sums.read)
    newest_entries = _reading(entries.newest)
    look = _reading(claims.look)
    replace_confirmations = _writing(approvals.replace)

    # The outbox
    due_lanes = _reading(outbox.due_lanes)
    next_delivery = _reading(outbox.next_in)
    note_parts = _writing(outbox.note_parts)
    note_arrival = _writing(outbox.note_arrival)
    note_failure = _writing(outbox.note_failure)

    # Lists and figures
    totals = _reading(totals.read)
    changed_calls = _reading(audit.changed_calls)
    page_of_calls = _reading(audit.page_of_calls)
    whole_result = _reading(audit.whole_result)
    marks = _reading(activity.marks)
    waiting = _reading(activity.waiting)
    requests = _reading(activity.requests)
    users_of = _reading(activity.users_of)
    open_work = _reading(activity.open_work)
    narrowed = _reading(activity.narrowed)
    decisions_made = _reading(made)
    decisions_of_requests = _reading(of_requests)
    listed = _reading(activity.listed)
    chats = _reading(activity.chats)
    openings = _reading(activity.openings)
    standings = _reading(activity.standings)
    excerpt = _reading(search.excerpt)
    metrics = _reading(metrics.read)
    spenders = _reading(measures.spenders)
    runs = _reading(measures.listed_runs)
    measures = _reading(measures.read)

    # What a reviewer reads around a call
    with_values = _revealing(surroundings.with_values)
    dialogue_around = _revealing(surroundings.dialogue)
    background = _revealing(surroundings.background)
    report = _revealing(surroundings.report)

    # The console's sessions
    begin_session = _writing(sessions.begin)
    current_sessions = _reading(sessions.current)
    end_sessions = _writing(sessions.end)
