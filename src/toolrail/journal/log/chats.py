"""The conversations of a chat on a channel, such as a Telegram bot's. A chat has one at a time."""

import sqlalchemy as sa

from toolrail.journal.db import tables as t
from toolrail.journal.log import conversations
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.conversations import Sender

_table = t.conversations


def conversation_at(
    connection: sa.Connection, *, agent: str, channel: str, user: str, position: int, fresh: bool
) -> str:
    """The conversation of the message at a position in its chat. With `fresh`, one begins there.

    Each id ends in the position at which its conversation began. So a message that the channel hands over
    a second time finds the conversation that has it already, even if a newer one has begun since.
    """
    query = sa.select(_table.c.id).where(
        _table.c.account == conversations.account_of(user),
        _table.c.agent == agent,
        _table.c.channel == channel,
        _table.c.parent.is_(None),
        _table.c.erased_at.is_(None),
    )
    beginnings = {int(id.rpartition("_")[2]): id for id in connection.scalars(query)}
    latest = max((start for start in beginnings if start <= position), default=None)
    if latest is not None and (latest == position or not fresh):
        return str(beginnings[latest])
    id = f"{new_id('chat')}_{position}"
    conversations.enter(connection, id, agent, Sender(user))
    conversations.update(connection, id, channel=channel)
    return id
