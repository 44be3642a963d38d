"""Finding, starting and reading a conversation, and posting to its mailbox."""

import json
import os
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from toolrail.core.events import ChildReported, Entry, Event, Received
from toolrail.core.state import Header
from toolrail.core.vocabulary import Block, Secret
from toolrail.errors import AccessError, ConflictError, NotFoundError, SetupError
from toolrail.journal.db import postgres
from toolrail.journal.db.database import upsert
from toolrail.journal.db.encryption import VARIABLE, keyring_of, seal_for_process, unseal_in_process
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import (
    accounts,
    approvals,
    calls,
    conversations,
    definitions,
    events,
    mailbox,
    secrets,
)
from toolrail.journal.log import codec, spending
from toolrail.options import TEXT
from toolrail.privacy import cards, placeholders
from toolrail.views.damage import naming_damage

if TYPE_CHECKING:  # loading the detectors is slow, and most commands need none
    from toolrail.privacy.vault import Vault


class Sender(NamedTuple):
    """Someone with a message, who starts the conversation if need be."""

    user: str | None
    consent: bool | None = None
    data: str | None = None
    parent: Header | None = None
    """The conversation whose agent sends it, by the tool that `delegate` ends in."""
    delegate: str | None = None
    number: int | None = None
    """That of the conversation which they were let into. If it has been erased, they start no other."""


class OtherAgentError(AccessError):
    """A conversation or a call was looked for under an agent that it does not belong to."""

    def __init__(self, kind: str, id: str) -> None:
        super().__init__(kind, id)
        self.as_if_missing = NotFoundError(f"There is no {kind} {id!r}.")
        """The answer for someone who may know nothing of that agent."""

    def __str__(self) -> str:
        return f"{self.args[0].capitalize()} {self.args[1]!r} belongs to another agent."


_ID = sa.bindparam("conversation_id", type_=sa.Text)
_FIND = sa.select(conversations).where(conversations.c.id == _ID)
_LOCK = _FIND.with_for_update()
_UPDATE = conversations.update().where(conversations.c.id == _ID)
_NEXT_BATCH = _UPDATE.values(secrets=sa.func.coalesce(conversations.c.secrets, 0) + 1)
_LAST_BATCH = sa.select(conversations.c.secrets).where(conversations.c.id == _ID)
# An id can be used again after an erasure. Its epochs go on from there, so no earlier driver's can match.
_FIRST_EPOCH = sa.select(sa.func.coalesce(sa.func.max(conversations.c.epoch), 0)).where(
    conversations.c.erased_at.is_not(None)
)
_ROWS_AT_ONCE = 200  # a single statement for thousands would pause the other threads
_ACCOUNT = (
    sa.select(accounts.c.id)
    .where(accounts.c.name == sa.bindparam("name"))
    .with_for_update(read=True, key_share=True)
)
_EVENTS = (
    sa.select(events.c.seq, events.c.at, events.c.version, events.c.kind, events.c.payload)
    .join(conversations, conversations.c.number == events.c.conversation_number)
    .where(conversations.c.id == _ID, events.c.seq > sa.bindparam("after"), events.c.payload.is_not(None))
    .order_by(events.c.seq)
)
_MAIL = Statement(
    sa.select(mailbox.c.id, mailbox.c.at, mailbox.c.version, mailbox.c.kind, mailbox.c.payload)
    .where(mailbox.c.conversation == _ID)
    .order_by(mailbox.c.id)
)
_SECRETS = sa.select(secrets.c.placeholder, secrets.c.kind, secrets.c.value).where(
    secrets.c.conversation == _ID
)


def find(
    connection: sa.Connection, conversation: str, agent: str | None = None, *, lock: bool = False
) -> Header:
    """With `lock`, nobody else changes the conversation until this transaction ends."""
    row = _row(connection, conversation, lock=lock)
    if row is None:
        raise NotFoundError(f"There is no conversation {conversation!r}.")
    if agent not in (None, row.agent):
        raise OtherAgentError("conversation", conversation)
    return _header(connection, row, agent)


def find_again(connection: sa.Connection, earlier: Header, *, lock: bool = False) -> Header:
    """A conversation as it is now. Raises if it has been erased, also if another one has its id since."""
    row = _row(connection, earlier.id, lock=lock)
    if row is None or row.number != earlier.number:
        raise erased(earlier.id)
    return _header(connection, row, None)


def erased(conversation: str) -> AccessError:
    return AccessError(f"Conversation {conversation!r} has been erased. Start a new one.")


def enter(connection: sa.Connection, conversation: str, agent: str, sender: Sender) -> Header:
    """Locks a sender's conversation, and starts it if need be. Raises if it is someone else's."""
    row = _row(connection, conversation, lock=True)
    if sender.number is not None and (row is None or row.number != sender.number):
        raise erased(conversation)
    if sender.parent:
        # Locked, so that an erasure of the parent sees a child that is being started.
        find_again(connection, sender.parent, lock=row is None)
    if row is None:
        row = _start(connection, conversation, agent, sender)
    header = _header(connection, row, agent)
    if header.user != sender.user:
        raise AccessError(f"Conversation {conversation!r} belongs to another user.")
    if header.parent != (sender.parent and sender.parent.id):
        raise AccessError(f"Conversation {conversation!r} is between two agents. Write to {header.top!r}.")
    if sender.consent not in (None, row.consent):
        update(connection, conversation, consent=sender.consent)
    if sender.data not in (None, header.data):
        if has_open_work(connection, row):
            raise ConflictError(
                f"The `data` of conversation {conversation!r} cannot change while work is open in it."
            )
        update(connection, conversation, data=_sealed_data(connection, conversation, sender))
        return header._replace(data=sender.data)
    return header


def _start(connection: sa.Connection, conversation: str, agent: str, sender: Sender) -> sa.Row[Any]:
    """Returns the locked row, which is someone else's if they have started the conversation just now."""
    now, seal = time.time(), keyring_of(connection).sealer(connection)
    values = {
        "id": conversation,
        "agent": agent,
        "account": _account(connection, agent, sender.user),
        "user_id": sender.user,
        "salt": seal(os.urandom(16).hex(), "salt", conversation),
        "consent": bool(sender.consent),
        "data": _sealed_data(connection, conversation, sender),
        "epoch": connection.scalar(_FIRST_EPOCH),
        "seq": 0,
        "created_at": now,
        "updated_at": now,
    }
    if parent := sender.parent:
        # With one salt, a personal value has the same placeholder in both conversations.
        values |= {"salt": seal(parent.salt, "salt", conversation), "channel": parent.channel}
        values |= {"parent": parent.id, "top": parent.top_id, "delegate": sender.delegate}
    connection.execute(upsert(connection, conversations).on_conflict_do_nothing(), values)
    return connection.execute(_LOCK, {"conversation_id": conversation}).one()


def _sealed_data(connection: sa.Connection, conversation: str, sender: Sender) -> str | None:
    """Every process needs the `data`, so a card number in it cannot be kept for this one alone."""
    if sender.data is None:
        return None
    keyring = keyring_of(connection)
    if not keyring.encrypts and sender.parent is None and cards.is_named_in(json.loads(sender.data)):
        raise SetupError(
            f"`data` holds a card number, which is only stored encrypted. Set {VARIABLE}, or leave it out."
        )
    return keyring.sealer(connection)(sender.data, "data", conversation)


def has_open_work(connection: sa.Connection, row: sa.Row[Any]) -> bool:
    """Whether a run, a message, an approval or an unknown outcome is still open in a conversation."""
    waits = sa.exists().where(approvals.c.conversation == row.id, approvals.c.state == "pending")
    has_mail = sa.exists().where(mailbox.c.conversation == row.id)
    is_owed = sa.exists().where(calls.c.conversation == row.id, calls.c.outcome.concat("") == "deferred")
    return row.due_at is not None or bool(connection.scalar(sa.select(waits | has_mail | is_owed)))


def has_call(connection: sa.Connection, conversation: str, call: str) -> bool:
    return bool(connection.scalar(sa.select(calls.c.conversation).where(calls.c.id == call)) == conversation)


def family(conversation: str) -> sa.CompoundSelect[Any]:
    """The id of a conversation, and those of the agents that it uses as tools."""
    member = conversations.alias()
    own, below = member.c.id == conversation, member.c.top == conversation
    return sa.union_all(sa.select(member.c.id).where(own), sa.select(member.c.id).where(below))


def update(connection: sa.Connection, conversation: str, **values: object) -> None:
    connection.execute(_UPDATE, {"conversation_id": conversation, **values})


def _row(connection: sa.Connection, conversation: str, *, lock: bool) -> sa.Row[Any] | None:
    TEXT.check("`conversation`", conversation)
    if not conversation.isprintable():
        return None
    return connection.execute(_LOCK if lock else _FIND, {"conversation_id": conversation}).first()


def _header(connection: sa.Connection, row: sa.Row[Any], agent: str | None) -> Header:
    if row.erased_at is not None:
        raise erased(row.id)
    if agent not in (None, row.agent):
        raise AccessError(f"Conversation {row.id!r} belongs to another agent.")
    unseal = keyring_of(connection).unseal
    return Header(
        *(row.id, row.number, row.agent, row.account, row.user_id),
        salt=unseal(row.salt, "salt", row.id),
        epoch=row.epoch,
        seq=row.seq,
        secrets=row.secrets or 0,
        data=row.data and unseal(row.data, "data", row.id),
        with_staff=row.staff_since is not None,
        channel=row.channel,
        parent=row.parent,
        top=row.top,
        delegate=row.delegate,
    )


def account_of(user: str) -> sa.ScalarSelect[str]:
    """The id of a user's account, for use in a query."""
    return sa.select(accounts.c.id).where(accounts.c.name == _account_name(user)).scalar_subquery()


def _account_name(user: str) -> str:
    return f"user:{user}"


def _account(connection: sa.Connection, agent: str, user: str | None) -> str:
    """A named user is the same person to every agent. Runs with no user share one account per agent."""
    name = {"name": f"agent:{agent}" if user is None else _account_name(user)}
    while (account := connection.scalar(_ACCOUNT, name)) is None:
        insert = upsert(connection, accounts).on_conflict_do_nothing().returning(accounts.c.id)
        if new := connection.scalar(insert, {"id": os.urandom(8).hex(), **name}):
            spending.take_up(connection, new, name["name"])
    return str(account)


def entries(connection: sa.Connection, conversation: str, after: int = 0) -> list[Entry]:
    rows = connection.execute(_EVENTS, {"conversation_id": conversation, "after": after}).all()
    with naming_damage(conversation):
        return [Entry(seq, at, codec.decode(*stored)) for seq, at, *stored in rows]


def mail(connection: sa.Connection, conversation: str) -> list[Entry]:
    """Here `seq` is the mailbox's own id."""
    rows = _MAIL.run(connection, {"conversation_id": conversation}).fetchall()
    with naming_damage(conversation):
        return [Entry(id, at, codec.decode(*stored)) for id, at, *stored in rows]


def post(connection: sa.Connection, conversation: str, event: Event) -> None:
    """The caller has locked the conversation."""
    connection.execute(mailbox.insert(), {"conversation": conversation, **codec.encode(event, time.time())})
    if not isinstance(event, Received | ChildReported):  # whoever posts these sees to a driver
        postgres.announce_mail(connection)


def default_vault(salt: str) -> "Vault":
    """An empty vault, by the default rules for personal data."""
    from toolrail.privacy import Redactor
    from toolrail.privacy.vault import Vault

    return Vault(Redactor(), salt)


def load_vault(connection: sa.Connection, conversation: str, into: "Vault | None" = None) -> "Vault":
    """A conversation's personal values. Without `into` it is only fit to reveal them."""
    vault = into or default_vault("")
    vault.load(load_secrets(connection, conversation))
    return vault


def load_vault_for(
    connection: sa.Connection, conversation: str, shown: object, into: "Vault | None" = None
) -> "Vault":
    """Like `load_vault`, with only the values that `shown` has placeholders for."""
    vault = into or default_vault("")
    if mentioned := set(placeholders.EXACT.findall(repr(shown))):
        vault.load(load_secrets(connection, conversation, only=mentioned))
    return vault


def load_secrets(
    connection: sa.Connection,
    conversation: str,
    after: int | None = None,
    only: Collection[str] | None = None,
) -> Iterator[Secret]:
    """All of them, or those of the batches `after` a number that `Header.secrets` once had.

    `only` names placeholders. The vault's notes, whose kinds hold a colon, come with them.
    """
    query = _SECRETS if after is None else _SECRETS.where(secrets.c.batch > after)
    if only is not None and len(only) <= _AT_ONCE:
        query = query.where(secrets.c.placeholder.in_(only) | secrets.c.kind.contains(":"))
    rows = connection.execute(query, {"conversation_id": conversation})
    unseal = keyring_of(connection).unseal
    with naming_damage(conversation), rows:
        for placeholder, kind, stored in rows:
            value = json.loads(unseal(stored, "secret", conversation, placeholder, kind))
            if isinstance(value, str):
                yield Secret(placeholder, kind, value)
            elif (card := unseal_in_process(value["sealed"], conversation, placeholder)) is not None:
                yield Secret(placeholder, kind, card)
            else:
                yield Secret(placeholder, cards.LOST + kind, value["shortened"])


def save_secrets(connection: sa.Connection, conversation: str, found: Sequence[Secret]) -> int | None:
    """Stores them as one batch, and returns its number. With no key, only this process can read a card."""
    if not found:
        return None
    keyring = keyring_of(connection)
    seal = keyring.sealer(connection)

    def as_stored(placeholder: str, kind: str, value: str) -> object:
        if keyring.encrypts or not cards.numbers_in(kind, value):
            return value
        sealed = seal_for_process(value, conversation, placeholder)
        return {"sealed": sealed, "shortened": cards.shortened(value, issuer=False)}

    connection.execute(_NEXT_BATCH, {"conversation_id": conversation})
    batch: int = connection.execute(_LAST_BATCH, {"conversation_id": conversation}).scalar_one()
    insert = (
        upsert(connection, secrets).values(conversation=conversation, batch=batch).on_conflict_do_nothing()
    )
    for start in range(0, len(found), _ROWS_AT_ONCE):
        rows = [
            {
                "placeholder": name,
                "kind": kind,
                "value": seal(codec.dumps(as_stored(name, kind, value)), "secret", conversation, name, kind),
            }
            for name, kind, value in found[start : start + _ROWS_AT_ONCE]
        ]
        connection.execute(insert, rows)
    return batch


def due(connection: sa.Connection, agent: str | None) -> list[str]:
    """Conversations with a run to finish, mail to read, or an approval to run or expire."""
    ids = sa.union_all(  # to merge a plain UNION, newer versions of SQLite scan every conversation
        sa.select(conversations.c.id).where(conversations.c.due_at <= time.time()),
        sa.select(mailbox.c.conversation),
    )
    query = sa.select(conversations.c.id, conversations.c.agent).where(conversations.c.id.in_(ids))
    # While a parent's call runs, that parent's driver also drives the child.
    at_work = sa.exists().where(calls.c.conversation == conversations.c.parent, calls.c.outcome == "running")
    query = query.where(sa.or_(conversations.c.parent.is_(None), ~at_work))
    rows = connection.execute(query.order_by(conversations.c.updated_at))
    return [id for id, owner in rows if agent in (None, owner)]


_AT_ONCE = 1000


def tops(connection: sa.Connection, ids: Sequence[str]) -> list[str]:
    """The conversations that the users have, each once. A child stands for its top."""
    top_of: dict[str, str | None] = {}
    for start in range(0, len(ids), _AT_ONCE):
        wanted = conversations.c.id.in_(ids[start : start + _AT_ONCE])
        rows = connection.execute(sa.select(conversations.c.id, conversations.c.top).where(wanted))
        top_of |= {row.id: row.top for row in rows}
    return list(dict.fromkeys(top_of.get(id) or id for id in ids))


def top_number(connection: sa.Connection, conversation: str) -> int | None:
    """The number of the conversation that the user has, which is this one unless it is a child."""
    [top] = tops(connection, [conversation])
    number: int | None = connection.scalar(sa.select(conversations.c.number).where(conversations.c.id == top))
    return number


def id_of(connection: sa.Connection, number: int) -> str | None:
    """None if the conversation has been erased."""
    is_kept = conversations.c.erased_at.is_(None)
    id: str | None = connection.scalar(
        sa.select(conversations.c.id).where(conversations.c.number == number, is_kept)
    )
    return id


def due_children(connection: sa.Connection, top: str) -> list[str]:
    """Newest first, so that a child comes before its parent."""
    has_mail = sa.exists().where(mailbox.c.conversation == conversations.c.id)
    query = sa.select(conversations.c.id).where(
        conversations.c.top == top, sa.or_(conversations.c.due_at <= time.time(), has_mail)
    )
    return list(connection.scalars(query.order_by(conversations.c.number.desc())))


_LOCKED = sa.text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
    "AND (classid::bigint << 32 | objid::bigint) = :key"
)


def positions(connection: sa.Connection, numbers: Collection[int]) -> dict[int, int]:
    """The `seq` of each conversation's last event, by its number. Erased ones are left out."""
    query = sa.select(conversations.c.number, conversations.c.seq).where(
        conversations.c.number.in_(numbers), conversations.c.erased_at.is_(None)
    )
    return {row.number: row.seq for row in connection.execute(query)}


def is_due(connection: sa.Connection, conversation: str) -> bool:
    has_mail = sa.exists().where(mailbox.c.conversation == conversation)
    query = sa.select(conversations.c.id).where(
        conversations.c.id == conversation, sa.or_(conversations.c.due_at <= time.time(), has_mail)
    )
    return connection.scalar(query) is not None


def is_locked(connection: sa.Connection, key: int) -> bool:
    """PostgreSQL only. It does not try the lock, which a process that froze just then would keep."""
    return bool(connection.scalar(_LOCKED, {"key": key}))


def prefixes(connection: sa.Connection, digests: Collection[str]) -> list[Block]:
    """The system prompts and tool definitions that requests were sent with. Each has `system` and `tools`."""
    query = sa.select(definitions.c.body).where(definitions.c.hash.in_(digests))
    return [json.loads(body) for body in connection.scalars(query)]
