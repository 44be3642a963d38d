"""All that a reviewer needs to decide one approval or unknown outcome, and to see what came of it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from toolrail.agent import Agent
from toolrail.config import delegates, destinations
from toolrail.config.settings import Settings
from toolrail.core.events import ApprovalRequested
from toolrail.core.lifecycle import STAGES, Stage
from toolrail.core.signoffs import person
from toolrail.core.state import Header
from toolrail.display import call_in_words
from toolrail.errors import AccessError, JournalError, NotFoundError, ToolrailError
from toolrail.internals import catalogue_of, settings_of, store_of
from toolrail.journal.queries.surroundings import Amounts, Background, Dialogue, Report
from toolrail.records import Approval, CallRecord, Message
from toolrail.server.console import edits, wording
from toolrail.tools import Tool
from toolrail.tools.schemas import Schema

EARLIER_CALLS = 5
MESSAGES_SINCE = 8
"""Of the customer's, and as many of Claude's and the staff's."""


@dataclass(kw_only=True)
class Card:
    """It holds real personal values, except in the calls of the customer's other conversations."""

    approval: Approval
    is_erased: bool = False
    damage: str | None = None
    dialogue: Dialogue = field(default_factory=lambda: Dialogue([], []))
    background: Background | None = None
    """None if the conversation is erased or damaged."""
    report: Report | None = None
    """None while there is no outcome to tell the customer of."""
    sends_replies: bool = False
    """Claude's replies are sent to the customer, who otherwise reads them in the application."""
    earlier: list[CallRecord] = field(default_factory=list)
    """The customer's other calls of this tool, the latest first."""
    fields: list[edits.Field] = field(default_factory=list)

    @property
    def is_waiting(self) -> bool:
        return self.approval.state == "pending" and not self.is_erased

    @property
    def call(self) -> CallRecord | None:
        return self.background.call if self.background else None

    @property
    def stage(self) -> Stage | None:
        return STAGES[self.call.outcome] if self.call else None

    @property
    def asked(self) -> ApprovalRequested | None:
        """What the reviewer was asked about, if they then changed it."""
        request = self.background and self.background.request
        return request if request and request.arguments != self.approval.arguments else None

    @property
    def money(self) -> Amounts | None:
        """What it has moved, once it is done, and until then what it would."""
        has_led_to_it = self.approval.state in ("approved", "happened", "settled")
        if self.background and self.stage and self.stage.is_done and has_led_to_it:
            return self.background.amounts.get(self.approval.call_id)
        quote = self.approval.quote
        return Amounts(quote.pays, quote.charges) if quote and (quote.pays or quote.charges) else None

    @property
    def title(self) -> str:
        """What is to run, or what ran."""
        item = self.approval
        if self.is_erased:
            return "This conversation has been erased"
        if item.kind == "review":
            return f"Did “{title_of(item) if item.quote else wording.label(item.tool)}” happen?"
        return title_of(item)

    @property
    def customers_latest(self) -> Message | None:
        """The last thing that the customer has written since the request."""
        return next((said for said in reversed(self.dialogue.since) if said.role == "user"), None)

    @property
    def shape(self) -> str:
        return edits.shape(self.fields)


def is_decided_by(item: Approval, name: str, verdict: str) -> bool:
    """Also true of an approval that is not enough yet."""
    if verdict == "approved" and person(name) in map(person, item.signed_by):
        return item.state in ("pending", "approved")
    return (item.state, item.decided_by) == (verdict, name)


def title_of(item: Approval) -> str:
    """Without its money, which is shown beside it."""
    if item.quote:
        return wording.unmasked(item.quote.text)
    if item.summary.startswith(f"{item.tool}("):  # as an earlier release wrote it
        return wording.unmasked(call_in_words(item.tool, item.arguments))
    return wording.unmasked(item.summary)


Schemas = dict[tuple[str | None, str], Schema]
"""Input schemas, by the path to an agent that is used as a tool (or None), and the tool's name."""


async def schemas_of(agent: Agent) -> Schemas:
    """An MCP server that is down must not take the inbox with it."""
    found = dict(_child_schemas(settings_of(agent), ""))
    with contextlib.suppress(ToolrailError):
        found |= {(None, name): tool.input_schema for name, tool in (await catalogue_of(agent)).tools.items()}
    return found


def card(agent: Agent, id: str, schemas: Schemas | None) -> Card:
    """Without `schemas`, it has only what a row in a list shows. It blocks."""
    approval = agent.journal.approval(id)
    try:
        return _card(agent, approval, schemas)
    except (AccessError, NotFoundError):  # the second, if it was erased just now
        return Card(
            approval=replace(approval, user=None, arguments=None, summary="", quote=None), is_erased=True
        )
    except JournalError as error:  # one damaged conversation must not close the inbox
        return Card(approval=approval, damage=str(error))


def _card(agent: Agent, approval: Approval, schemas: Schemas | None) -> Card:
    store = store_of(agent)
    found = Card(
        approval=store.with_values(approval), dialogue=store.dialogue_around(approval, MESSAGES_SINCE)
    )
    if schemas is None and found.is_waiting:
        return found
    found.earlier = [] if schemas is None else _earlier(agent, approval)
    found.background = store.background(approval, [it.id for it in found.earlier])
    header, call = found.background.header, found.background.call
    if schemas is None:
        return found
    stage = STAGES[call.outcome]
    if not found.is_waiting and (stage.is_in_doubt or not stage.is_open):
        found.report, found.sends_replies = store.report(approval), _sends_replies(agent, header)
    if approval.kind == "approval":
        found.fields = edits.fields(
            schemas.get((header.delegate, approval.tool), {}), found.approval.arguments
        )
    return found


def _child_schemas(settings: Settings, path: str) -> Iterator[tuple[tuple[str | None, str], Schema]]:
    for name, child in delegates.children(settings):
        yield from (((path + name, it.name), it.input_schema) for it in child.tools if isinstance(it, Tool))
        yield from _child_schemas(child, f"{path}{name}/")


def _sends_replies(agent: Agent, header: Header) -> bool:
    places = destinations.by_name(settings_of(agent).deliver).values()
    return header.channel is not None or any("reply" in it.kinds for it in places)


def _earlier(agent: Agent, approval: Approval) -> list[CallRecord]:
    """One more than is shown, which tells that there are more."""
    own = approval.conversation if approval.user is None else None
    same_tool = agent.journal.calls(
        agents=[agent.name], user=approval.user, conversation=own, tool=approval.tool, limit=EARLIER_CALLS + 2
    )
    return [it for it in reversed(same_tool) if it.id != approval.call_id][: EARLIER_CALLS + 1]
