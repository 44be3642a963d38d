"""What waits for a reviewer, across the agents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from toolrail.agent import Agent
from toolrail.errors import AccessError, NotFoundError
from toolrail.internals import store_of
from toolrail.journal.store import Store
from toolrail.records import Approval
from toolrail.views.messages import Message, around
from toolrail.views.snapshot import Snapshot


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
    store = store_of(agent)
    try:
        before, since = dialogue_around(store, store.snapshot(approval.conversation, agent.name), approval)
    except (AccessError, NotFoundError):  # it has been erased
        return InboxItem(**vars(approval), messages_before=[], messages_since=[])
    return InboxItem(**vars(approval), messages_before=before[-MESSAGES_BEFORE:], messages_since=since)


def dialogue_around(
    store: Store, snapshot: Snapshot, approval: Approval
) -> tuple[list[Message], list[Message]]:
    """What the customer and Claude had said before the call, and since. It blocks.

    An agent that is used as a tool never hears the customer, so its calls get the top conversation's.
    """
    if snapshot.header.top is None:
        return around(snapshot, approval)
    top, asked = store.snapshot(snapshot.header.top), snapshot.state.calls[approval.call_id].at
    calls = list(top.state.calls.values())
    leading = next((call for call in reversed(calls) if call.at <= asked), calls[0])
    return around(top, replace(approval, call_id=leading.id))
