"""Reads back the system prompts and tool definitions that a conversation was sent with."""

import json
from collections.abc import Collection

import sqlalchemy as sa

from toolrail.core.vocabulary import Block
from toolrail.journal.tables import definitions


def load(connection: sa.Connection, digests: Collection[str]) -> list[Block]:
    """Each has `system` and `tools`."""
    query = sa.select(definitions.c.body).where(definitions.c.hash.in_(digests))
    return [json.loads(body) for body in connection.scalars(query)]
