"""One driver's hold on a conversation: its state, and the events that are not yet committed."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, get_args

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core import fold, lifecycle, mailbox
from toolrail.core.claims import Claim, Count, Findings
from toolrail.core.state import Call, Header, Run, State
from toolrail.core.vocabulary import Reason
from toolrail.errors import JournalError
from toolrail.journal.db import tables as t
from toolrail.journal.db.database import Database, upsert
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.statements import Statement
from toolrail.journal.ledger import entries as ledger
from toolrail.journal.ledger import pauses
from toolrail.journal.ledger.claims import Inquiry
from toolrail.journal.ledger.keys import Keys
from toolrail.journal.log import (
    approvals,
    checkpoints,
    children,
    codec,
    conversations,
    decisions,
    handover,
    indexes,
    spending,
)
from toolrail.journal.log.checkpoints import Loaded
from toolrail.journal.log.conversations import Sender
from toolrail.journal.log.outbox import Outgoing
from toolrail.journal.log.spending import Spend
from toolrail.logs import log
from toolrail.views.damage import naming_damage
from toolrail.views.deliveries import about_receipt, near_ceiling

WARN_AT = 0.8
"""Staff hear of it when a request may take an agent to this share of its ceiling for the day."""


class DisplacedError(JournalError):
    """Another driver has taken the conversation, or it was erased."""


_IS_OURS = t.conversations.c.id == sa.bindparam("held_id")
_UPDATE = Statement(t.conversations.update().where(_IS_OURS))
_ADVANCE = Statement(
    t.conversations.update().where(
        _IS_OURS,
        t.conversations.c.epoch == sa.bindparam("held_epoch"),
        t.conversations.c.seq == sa.bindparam("held_seq"),
        t.conversations.c.staff_since.is_not(None) == sa.bindparam("held_with_staff", type_=sa.Boolean),
    )
)
_APPEND = Statement(t.events.insert())
_COUNTED = (e.Requested, e.Settled, e.Responded, *get_args(e.Move))
"""These change what is spent or claimed, so they are written before a claim counts."""


class Writer:
    """Appends a driver's events to a conversation.

    After any error it must be thrown away, since its state is then ahead of the journal.
    """

    def __init__(self, database: Database, header: Header, loaded: Loaded, outgoing: Outgoing | None) -> None:
        self.database, self.header, self.loaded, self.vault = database, header, loaded, loaded.vault
        self.uncommitted: list[e.Entry] = []
        self.has_urgent_mail = False
        self.top_is_with_staff = False
        """For an agent that is used as a tool: staff have the user's conversation."""
        self.pauses = pauses.InForce([])
        """As they were when the conversation was taken. A call's claim reads them again."""
        self._outgoing = outgoing
        self._changed: dict[str, Call] = {}
        self._new_calls: set[str] = set()
        self._entering: dict[str, tuple[Keys, tuple[Count, ...], bool]] = {}
        self._entered: dict[str, dict[str, Any]] = {}
        """The progress that each new entry was written with. Most are the same when their call has ended."""
        self._edited: set[str] = set()
        self._ended: list[Run] = []
        self._for_parent: list[e.Event] = []
        self._read_mail: list[int] = []
        self._written: int | None = None
        self._definitions: dict[str, str] = {}

    @property
    def state(self) -> State:
        return self.loaded.state

    @classmethod
    def take(
        cls,
        database: Database,
        conversation: str,
        agent: str,
        sender: Sender | None,
        known: Callable[[Header], Loaded],
        outgoing: Callable[[Header], Outgoing | None],
        about: str | None,
    ) -> "Writer":
        """Takes a conversation. That raises its epoch, so that no earlier driver can commit again.

        `about` is the message or the call that the caller comes for, however old that is.
        """
        with database.writing() as connection:
            if sender is None:
                header = conversations.find(connection, conversation, agent, lock=True)
            else:
                header = conversations.enter(connection, conversation, agent, sender)
            header = header._replace(epoch=header.epoch + 1)
            _UPDATE.queue(connection, {"held_id": conversation, "epoch": header.epoch})
            writer = cls(database, header, known(header), outgoing(header))
            writer._catch_up(connection, about)
            writer._look_up(connection)
            writer.pauses = pauses.in_force(connection)
        return writer

    def _catch_up(self, connection: sa.Connection, about: str | None) -> None:
        header = self.header
        if header.seq - self.state.seq >= checkpoints.EVERY:
            self.loaded.state = checkpoints.load(connection, header)
        self._fold_stored(connection)
        checkpoints.save_if_due(connection, header, self.state)
        mail = self._mail(connection)
        needed = filter(None, [about, *(mailbox.subject(entry.event) for entry in mail)])
        if checkpoints.lacks(connection, header, self.state, needed):
            self.loaded.state = State()
            self._fold_stored(connection)
        self._take_in(connection, mail)

    def _look_up(self, connection: sa.Connection) -> None:
        if self.header.top:
            self.top_is_with_staff = conversations.find(connection, self.header.top).with_staff

    def _fold_stored(self, connection: sa.Connection) -> None:
        if self.header.seq > self.state.seq:
            with naming_damage(self.header.id):
                for entry in conversations.entries(connection, self.header.id, self.state.seq):
                    fold.apply(self.state, entry)

    def read_mail(self) -> None:
        with self.database.writing() as connection:
            header = conversations.find(connection, self.header.id, lock=True)
            if header.epoch != self.header.epoch:
                raise self._displaced()
            self.header, self.has_urgent_mail = header, False
            mail = [entry for entry in self._mail(connection) if self._can_take_in(entry.event)]
            self._take_in(connection, mail)

    def _can_take_in(self, posted: e.Event) -> bool:
        """Messages, and mail about a call that the state has left out, wait for the next driver.

        Only that one can go back to the events, to see whether they concern something very old.
        """
        if isinstance(posted, e.Move):
            return posted.call in self.state.calls
        return not isinstance(posted, e.Received)

    def _mail(self, connection: sa.Connection) -> list[e.Entry]:
        if self.state.held:
            approvals.expire(connection, self.header.id)
        return conversations.mail(connection, self.header.id)

    def _take_in(self, connection: sa.Connection, mail: list[e.Entry]) -> None:
        self.loaded.load_secrets(connection, self.header)
        for id, at, posted in mail:
            if id not in self._read_mail:
                self._read_mail.append(id)
                if isinstance(posted, e.Decided):
                    posted = decisions.redacted_again(connection, posted, self.vault)
                if event := mailbox.accept(self.state, posted):
                    self.add(event, at)

    def add(self, event: e.Event, at: float | None = None) -> None:
        if isinstance(event, e.Move):
            before = self.state.calls[event.call].outcome
            if not lifecycle.may_move(before, event.outcome):
                raise RuntimeError(f"Call {event.call} cannot go from {before} to {event.outcome}.")
        entry = e.Entry(self.state.seq + 1, at or time.time(), event)
        self.uncommitted.append(entry)
        for call in fold.apply(self.state, entry):
            self._changed[call.id] = call
            if isinstance(event, e.Responded | e.RunStarted):
                self._new_calls.add(call.id)
        if isinstance(event, e.Decided) and event.digest:
            self._edited.add(event.call)
        if isinstance(event, e.CallFinished) and (alert := about_receipt(self.state, event)):
            log.warning("%s", alert)
        if isinstance(event, e.RunEnded) and self.state.last_run:
            self._ended.append(self.state.last_run)
        if self.header.parent:
            self._for_parent += children.news(self.header.id, self.state, event, self.vault)
        if self._outgoing:
            self._outgoing.collect(self.state, entry)

    @property
    def has_changes(self) -> bool:
        return bool(self.uncommitted or self._read_mail)

    def configure(self, digest: str, body: str, loaded: list[str] | None) -> None:
        self._definitions[digest] = body
        self.add(e.Configured(digest, loaded))

    def commit(self) -> None:
        with self._committing():
            pass

    def claim(self, claims: Sequence[Claim]) -> list[Findings]:
        """Commits, with the events of each claim that finds what it has assumed."""
        found = []
        with self._committing(before_claims=any(claim.enters for claim in claims)) as connection:
            inquiry = Inquiry(connection, self.header, self.vault, claims, lock=True)
            for claim in claims:
                if claim.enters and self._entering:  # an earlier claim counts against this one
                    self._write(connection)
                has_entry = self.state.calls[claim.call].outcome != "queued"
                found.append(inquiry.findings(claim, has_entry=has_entry))
                if found[-1] == claim.assumed:
                    approvals.replace(connection, self.header.id, claim.replaces)
                    for event in claim.events:
                        self.add(event)
                    if claim.enters:
                        self._entering[claim.call] = inquiry.keys[claim.call], claim.counts, has_entry
        return found

    def reserve(self, request: e.Requested, caps: Mapping[Reason, int]) -> dict[Reason, Spend] | None:
        """Commits, with a request if the daily caps have room for it. Otherwise says what is spent."""
        with self._committing(before_claims=True) as connection:
            now, cost = time.time(), request.cost or 0
            spent = spending.today(connection, self.header, caps, now)
            if agent := spent.get("usd_per_day"):
                self._warn_of_ceiling(connection, agent.total - agent.in_flight, cost, caps["usd_per_day"])
            if any(spent[name].total + cost > cap for name, cap in caps.items()):
                return spent
            self.add(request)
        return None

    def _warn_of_ceiling(self, connection: sa.Connection, spent: int, cost: int, ceiling: int) -> None:
        if spent + cost >= WARN_AT * ceiling and spending.is_first_warning(
            connection, self.header.agent, time.time()
        ):
            letter = near_ceiling(self.header, spent, ceiling, time.time())
            log.warning("%s", letter.body["text"])
            if self._outgoing:
                self._outgoing.add(letter)

    @contextlib.contextmanager
    def _committing(self, *, before_claims: bool = False) -> Iterator[sa.Connection]:
        """A transaction that ends by writing the events, also those that the block adds."""
        secrets, self._written = self.vault.unsaved.copy(), None
        with self.database.writing() as connection:
            # PostgreSQL must lock the conversation before a claim locks anything, as erasure does.
            if before_claims and (
                self.database.postgres or any(isinstance(it.event, _COUNTED) for it in self.uncommitted)
            ):
                self._write(connection)
            yield connection
            self._write(connection)
            self._look_up(connection)
            batch = conversations.save_secrets(connection, self.header.id, secrets)
        if batch == (self.loaded.secrets or 0) + 1:  # nobody else has stored any, so the vault has them all
            self.loaded.secrets = batch
        self.uncommitted = []
        del self.vault.unsaved[: len(secrets)]
        if self._outgoing:
            self._outgoing.committed()

    def _write(self, connection: sa.Connection) -> None:
        """Writes the uncommitted events that this transaction has not written yet."""
        entries, header, state = self.uncommitted[self._written :], self.header, self.state
        values = {
            "seq": state.seq,
            "updated_at": time.time(),
            "due_at": state.due_at,
            "status": indexes.status(state),
        }
        if self._written is None:
            self._advance(connection, values, state.seq - len(entries))
        else:  # the row is locked since then
            _UPDATE.queue(connection, {"held_id": header.id, **values})
        for seq, at, event in entries:
            _APPEND.queue(
                connection, {"conversation_number": header.number, "seq": seq, **codec.encode(event, at)}
            )
        if self._read_mail:
            connection.execute(t.mailbox.delete().where(t.mailbox.c.id.in_(self._read_mail)))
        for digest, body in self._definitions.items():
            insert = upsert(connection, t.definitions).on_conflict_do_nothing()
            connection.execute(insert, {"hash": digest, "body": body})
        if handover.follow(connection, header.id, entries, state.staff is not None):
            self.header = self.header._replace(with_staff=state.staff is not None)
        if header.parent and self._for_parent:
            children.post(connection, header.parent, self._for_parent, self.vault)
            self._for_parent.clear()
        indexes.write(connection, header, entries, list(self._changed.values()), self._new_calls, self._ended)
        self._write_ledger(connection)
        if self._outgoing:
            self._outgoing.store(connection)
        for pending in (self._changed, self._new_calls, self._ended, self._read_mail, self._definitions):
            pending.clear()
        self._written = len(self.uncommitted)

    def _write_ledger(self, connection: sa.Connection) -> None:
        for id in self._edited - self._entering.keys():
            call = self.state.calls[id]
            subject = ledger.subject_of(self.header, id, call.tool, call.arguments)
            self._entering[id] = Keys(keyring_of(connection), subject, self.vault), (), True
        for call in self._changed.values():
            if call.id in self._entering:
                keys, counts, has_entry = self._entering[call.id]
                progress = self._entered[call.id] = ledger.progress_of(call)
                ledger.enter(
                    connection, keys, progress, counts, is_new=not has_entry, is_repeat=bool(call.first_key)
                )
            elif call.approval or call.may_have_acted or (call.started and call.deferred):
                ledger.update(connection, call, self._entered.pop(call.id, None))
        self._entering.clear()
        self._edited.clear()

    def _advance(self, connection: sa.Connection, values: Mapping[str, object], seq: int) -> None:
        """Moves the conversation's row on. That fails if it has another driver, and notices a handover."""
        header = self.header
        held = {**values, "held_id": header.id, "held_epoch": header.epoch, "held_seq": seq}
        if _ADVANCE.run(connection, {**held, "held_with_staff": header.with_staff}).rowcount:
            return
        if not _ADVANCE.run(connection, {**held, "held_with_staff": not header.with_staff}).rowcount:
            raise self._displaced()
        self.header, self.has_urgent_mail = header._replace(with_staff=not header.with_staff), True

    def _displaced(self) -> DisplacedError:
        return DisplacedError(
            f"Conversation {self.header.id!r} was taken over by another process, or erased."
        )
