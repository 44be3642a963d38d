"""Pauses a restored journal, and puts what was open in it in doubt, since it may have been carried out since.

No agent is needed. As with a decision from the shell, the tables show it at once and the events go to the
mailbox, so the conversation's next driver tells the staff and asks `verify`. As in `upgrade.py`, a row notes
how far the work has come, and whoever opens the journal finishes it before anything else.
"""

import time
from functools import partial

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core import fold, lifecycle, mailbox, prompts
from toolrail.core.state import Call, Header, State
from toolrail.errors import JournalError
from toolrail.journal.db import tables as t
from toolrail.journal.db.commits import RESTORED_TO
from toolrail.journal.db.database import Database, upsert
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.ledger import entries, pauses
from toolrail.journal.ledger.keys import Keys
from toolrail.journal.log import approvals, codec, conversations
from toolrail.journal.log.children import child_id
from toolrail.logs import log
from toolrail.views.damage import naming_damage

BACKUP = "backup"
"""In place of the progress: this is a backup. It can be read as it is, but an agent's use restores it."""
AT_ONCE = 50
_CAUSE = "The journal was restored from a backup in which this call was still open."
_REASON = "The journal was restored, and has forgotten what happened after its backup."
_PROGRESS = t.keys.c.name == RESTORED_TO
_READ = sa.select(t.keys.c.value).where(_PROGRESS)
_OPEN = lifecycle.outcomes(lambda stage: stage.is_open and not stage.is_in_doubt)


def notice(database: Database, *, for_agent: bool) -> None:
    """Deals with a restore, if there has been one."""

    def is_unnoticed(connection: sa.Connection) -> bool:
        has_gone_back = database.commits is not None and database.commits.is_ahead(connection)
        return has_gone_back or (for_agent and connection.scalar(_READ) == BACKUP)

    if database.read(is_unnoticed):
        with database.writing() as connection:
            if is_unnoticed(connection):  # another process may have been first
                _begin(connection)
    if database.read(lambda connection: connection.scalar(_READ)) not in (None, BACKUP):
        log.warning("%s is restored, so it is paused, and what was open in it is in doubt.", database.name)
        _finish(database)


def declare(database: Database) -> None:
    """Takes the journal for a restored one."""
    database.write(_begin)
    _finish(database)


def _begin(connection: sa.Connection) -> None:
    insert = upsert(connection, t.keys).values(name=RESTORED_TO, value="0")
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": "0"}))
    pauses.pause(connection, None, None, "restore", _REASON)


def _finish(database: Database) -> None:
    while database.write(_go_on):
        pass


def _go_on(connection: sa.Connection) -> bool:
    done = connection.scalar(_READ.with_for_update())
    if done is None:
        return False
    if connection.dialect.name == "sqlite":  # where a commit may have noticed it, and not `_begin`
        pauses.pause(connection, None, None, "restore", _REASON)
    with_open_calls = sa.select(t.calls.c.conversation).where(
        t.calls.c.outcome.in_(_OPEN), t.calls.c.outcome != sa.literal_column("'ok'")
    )
    query = sa.select(t.conversations.c.id, t.conversations.c.number).where(
        t.conversations.c.id.in_(with_open_calls), t.conversations.c.number > int(done)
    )
    rows = connection.execute(query.order_by(t.conversations.c.number).limit(AT_ONCE)).all()
    for id, _ in rows:
        _doubt_conversation(connection, id)
    if not rows:
        connection.execute(t.keys.delete().where(_PROGRESS))
    else:
        connection.execute(t.keys.update().where(_PROGRESS).values(value=str(rows[-1].number)))
    return bool(rows)


def _doubt_conversation(connection: sa.Connection, id: str) -> None:
    from toolrail.privacy.scrubbing import scrub_arguments  # loading the detectors is slow

    try:
        header = conversations.find(connection, id, lock=True)
        vault = conversations.load_vault(connection, id, conversations.default_vault(header.salt))
        state = _with_its_mail(connection, id)
    except JournalError as error:  # no driver can take it up either
        log.warning("Check by hand what was open in this conversation. %s", error)
        return
    for call in filter(partial(_may_have_acted_since, connection, header), state.calls.values()):
        has_entry = connection.scalar(sa.select(sa.exists().where(t.ledger.c.call == call.id)))
        arguments = scrub_arguments(vault, call.input) if call.arguments is None else None
        text = prompts.unknown(call.tool, "may have been carried out before its records were lost")
        doubt = e.CallFinished(call.id, "unknown", text, arguments=arguments, error=_CAUSE)
        entry = e.Entry(state.seq + 1, time.time(), doubt)
        for event in (doubt, e.VerifyPlanned(call.id, entry.at)):
            conversations.post(connection, id, event)
        approvals.index(connection, id, [entry], fold.apply(state, entry))
        shown = {"outcome": call.outcome, "updated_at": entry.at, "payload": codec.dumps(call.arguments)}
        connection.execute(t.calls.update().where(t.calls.c.id == call.id).values(obstacle=None, **shown))
        if has_entry and (call.started or not call.edited):
            entries.update(connection, call)
        else:
            subject = entries.subject_of(header, call.id, call.tool, call.arguments)
            keys = Keys(keyring_of(connection), subject, vault)
            progress, is_repeat = entries.progress_of(call), bool(call.first_key)
            entries.enter(connection, keys, progress, is_new=not has_entry, is_repeat=is_repeat)
    conversations.save_secrets(connection, id, vault.unsaved)


def _with_its_mail(connection: sa.Connection, id: str) -> State:
    """As its next driver will see it, but for expiry: an approval may have been used before it ran out."""
    state = State()
    with naming_damage(id):
        for entry in conversations.entries(connection, id):
            fold.apply(state, entry)
        for _, at, posted in conversations.mail(connection, id):
            if event := mailbox.accept(state, posted):
                fold.apply(state, e.Entry(state.seq + 1, at, event))
    return state


def _may_have_acted_since(connection: sa.Connection, header: Header, call: Call) -> bool:
    if call.outcome not in _OPEN:
        return False
    if call.started:
        # An earlier release did not note that a running call is an agent's.
        is_agent = sa.exists().where(t.conversations.c.id == child_id(header.id, call.tool))
        return call.is_effect and not (call.stage.is_in_hand and connection.scalar(sa.select(is_agent)))
    if call.approval:
        return True
    return call.input is not None and bool(call.shown_name) and not _has_never_acted(connection, header, call)


def _has_never_acted(connection: sa.Connection, header: Header, call: Call) -> bool:
    """Nothing tells what a queued call is, but its tool's earlier calls: all were reads, or an agent's."""
    earlier = t.calls.c.agent == header.agent, t.calls.c.tool == call.tool
    has_run = sa.exists().where(*earlier, t.calls.c.outcome == "ok")
    has_acted = sa.exists().where(*earlier, t.ledger.c.call == t.calls.c.id, t.ledger.c.is_effect)
    return bool(connection.scalar(sa.select(has_run & ~has_acted)))
