"""All that a reviewer needs to decide one approval or unknown outcome, and to see what came of it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from toolrail.agent import Agent
from toolrail.config import delegates
from toolrail.config.settings import Settings
from toolrail.core.lifecycle import STAGES, Stage
from toolrail.core.state import Header
from toolrail.errors import AccessError, JournalError, NotFoundError, ToolrailError
from toolrail.internals import catalogue_of, settings_of, store_of
from toolrail.records import Approval, CallRecord
from toolrail.server.console import edits
from toolrail.server.inbox import dialogue_around
from toolrail.tools import Tool
from toolrail.tools.schemas import Schema
from toolrail.views.messages import Message
from toolrail.views.snapshot import Snapshot

LOOKUPS = 6
EARLIER_CALLS = 5


@dataclass(kw_only=True)
class Card:
    """It holds real personal values, except in the calls of the customer's other conversations."""

    approval: Approval
    call: CallRecord | None = None
    """As it stands now. None if the conversation is erased or damaged, and so is `header`."""
    header: Header | None = None
    is_erased: bool = False
    damage: str | None = None
    asked: Any = None
    """The arguments that the reviewer was asked about, if they then changed them."""
    before: list[Message] = field(default_factory=list)
    since: list[Message] = field(default_factory=list)
    lookups: list[CallRecord] = field(default_factory=list)
    """The reads that came before the call, the latest first."""
    earlier: list[CallRecord] = field(default_factory=list)
    """The customer's other calls of this tool, the latest first."""
    fields: list[edits.Field] = field(default_factory=list)

    @property
    def shape(self) -> str:
        return edits.shape(self.fields)

    @property
    def stage(self) -> Stage | None:
        return STAGES[self.call.outcome] if self.call else None


Schemas = dict[tuple[str | None, str], Schema]
"""Input schemas, by the path to an agent that is used as a tool (or None), and the tool's name."""


async def schemas_of(agent: Agent) -> Schemas:
    """An MCP server that is down must not take the inbox with it."""
    found = dict(_child_schemas(settings_of(agent), ""))
    with contextlib.suppress(ToolrailError):
        found |= {(None, name): tool.input_schema for name, tool in (await catalogue_of(agent)).tools.items()}
    return found


def card(agent: Agent, approval: Approval, schemas: Schemas) -> Card:
    """`approval` has real values. It blocks."""
    try:
        return _card(agent, approval, schemas)
    except (AccessError, NotFoundError):  # the second, if it was erased just now
        return Card(approval=replace(approval, user=None, arguments=None, summary=""), is_erased=True)
    except JournalError as error:  # one damaged conversation must not close the inbox
        return Card(approval=approval, damage=str(error))


def _card(agent: Agent, approval: Approval, schemas: Schemas) -> Card:
    snapshot = store_of(agent).snapshot(approval.conversation, agent.name)
    calls = agent.journal.calls(conversation=approval.conversation)
    call = next(it for it in calls if it.id == approval.call_id)
    reveal, gate = snapshot.vault.reveal, snapshot.state.calls[call.id].approval
    asked = reveal(gate.arguments) if gate and gate.approval == approval.id else approval.arguments
    before, since = dialogue_around(store_of(agent), snapshot, approval)
    schema = schemas.get((snapshot.header.delegate, approval.tool), {})
    return Card(
        approval=replace(approval, reason=reveal(approval.reason), cause=reveal(approval.cause)),
        call=_revealed(snapshot, call),
        header=snapshot.header,
        asked=None if asked == approval.arguments else asked,
        before=before,
        since=since,
        lookups=[_revealed(snapshot, it) for it in _lookups(snapshot, calls, call)],
        earlier=_earlier(agent, calls, call),
        fields=edits.fields(schema, approval.arguments) if approval.kind == "approval" else [],
    )


def _child_schemas(settings: Settings, path: str) -> Iterator[tuple[tuple[str | None, str], Schema]]:
    for name, child in delegates.children(settings):
        yield from (((path + name, it.name), it.input_schema) for it in child.tools if isinstance(it, Tool))
        yield from _child_schemas(child, f"{path}{name}/")


def _revealed(snapshot: Snapshot, call: CallRecord) -> CallRecord:
    reveal = snapshot.vault.reveal
    return replace(
        call, arguments=reveal(call.arguments), output=reveal(call.output), error=reveal(call.error)
    )


def _lookups(snapshot: Snapshot, calls: list[CallRecord], asked: CallRecord) -> list[CallRecord]:
    reads = {id for id, call in snapshot.state.calls.items() if call.started and not call.may_have_acted}
    found = [it for it in reversed(calls) if it.id in reads and it.time < asked.time]
    return found[:LOOKUPS]


def _earlier(agent: Agent, own: list[CallRecord], call: CallRecord) -> list[CallRecord]:
    """One more than is shown, which tells that there are more."""
    if call.user is None:
        same_tool = [it for it in own if it.name == call.name]
    else:
        same_tool = agent.journal.calls(
            agents=[agent.name], user=call.user, tool=call.name, limit=EARLIER_CALLS + 2
        )
    return [it for it in reversed(same_tool) if it.id != call.id][: EARLIER_CALLS + 1]
