"""What waits for a reviewer, across the agents."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.agent import Agent
from toolrail.errors import AccessError, NotFoundError
from toolrail.internals import store_of
from toolrail.records import Approval, Message


@dataclass(frozen=True, kw_only=True)
class InboxItem(Approval):
    """An approval or an unknown outcome, with real values and the conversation around it."""

    messages_before: list[Message]
    """The last few."""
    messages_since: list[Message]
    """The customer may have changed their mind."""


MESSAGES_BEFORE = 4


def pending(
    agents: Sequence[Agent], limit: int, *, user: str | None = None, conversation: str | None = None
) -> list[tuple[Agent, Approval]]:
    """Oldest first, with real values. It blocks."""
    found = [
        (agent, approval)
        for agent in agents
        for approval in agent.journal.approvals(
            agents=[agent.name], user=user, conversation=conversation, reveal=True, limit=limit
        )
    ]
    return sorted(found, key=lambda pair: pair[1].created_at)[:limit]


def item(agent: Agent, approval: Approval) -> InboxItem:
    """It blocks."""
    try:
        before, since, _ = store_of(agent).dialogue_around(approval)
    except (AccessError, NotFoundError):  # it has been erased
        before, since = [], []
    return InboxItem(**vars(approval), messages_before=before[-MESSAGES_BEFORE:], messages_since=since)
