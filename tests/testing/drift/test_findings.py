import json
from datetime import datetime
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.testing.recordings.shop import LOOKUP, TOOLS, recording_of, say, shop
from toolrail import Tool, tool
from toolrail.testing import Call
from toolrail.testing.drift import Sample, find_drift
from toolrail.testing.drift.samples import from_journal, from_recordings

PARAMETERS = {"type": "object", "properties": {"sort": {"enum": ["newest", "oldest"]}, "ticket": {}}}


def findings(description, outputs, output_schema=None):
    definition = {"name": "get_ticket", "description": description, "input_schema": PARAMETERS}
    one = Tool.from_schema(
        definition, lambda ctx, arguments: None, effect="read", output_schema=output_schema
    )
    return find_drift(
        [one], [Sample("get_ticket", f"call {n}", output) for n, output in enumerate(outputs, 1)]
    )


def tickets(*states):
    return [{"id": "T-1", "status": state, "priority": "low", "title": "Late parcel"} for state in states]


def test_resolved_that_became_closed_is_reported_with_evidence():
    [found] = findings("Gets a ticket. Its status is open or resolved.", tickets("open", "closed", "closed"))
    assert (found.tool, found.kind, found.field) == ("get_ticket", "description", "status")
    assert found.message == (
        '`status` is "closed" in 2 of 3 outputs, and never "resolved". '
        "The description says: Its status is open or resolved."
    )
    assert found.sources == ("call 3",)


@pytest.mark.parametrize(
    "description",
    [
        "Returns the ticket's status (open, pending or resolved).",
        "Returns the ticket with its status (open, resolved).",
        "Gets a ticket.\n\nstatus: open | resolved",
        "Gets a ticket: its status is one of 'open', 'pending', 'resolved'.",
        "The `status` field is `open` (nobody has answered) or `resolved`.",
        "Says whether a ticket is open or resolved.",
        'The status will be changed to "resolved".',
        "Marks a ticket as “resolved”.",
        "Sets the ticket's status to Resolved.",
        'Gets a ticket; "resolved" means that the customer has an answer.',
        "Use this to get a ticket's status (open or resolved).",
        "Use it when the customer asks about a ticket, to learn its status: open or resolved.",
        "The status is open, in progress or resolved.",
    ],
)
def test_the_ways_to_name_a_value(description):
    assert [found.field for found in findings(description, tickets("open", "closed"))] == ["status"]
    assert findings(description, tickets("open", "resolved")) == []


def test_a_new_value_beside_a_full_list_is_reported():
    [found] = findings("The status is open or resolved.", tickets("open", "resolved", "closed"))
    assert found.message.startswith('`status` is "closed" in 1 of 3 outputs. ')


@pytest.mark.parametrize(
    "description",
    [
        "Gets the status and details of a ticket.",
        "Gets a ticket by its number or title.",
        "The status is a word such as 'resolved' or 'pending'.",
        "If the status is 'archived', the ticket cannot be changed.",
        "Sorted 'newest' or 'oldest' first.",
        "Pass `ticket`, and call `get_ticket` again for the `priority`.",
        "Ask for confirmation (yes/no).",
        "The status is open, closed, merged or spam.",
        "Its STATUS is Open or CLOSED.",
        "The customer's ticket, or the customers' tickets.",
        'Gets a ticket from the "Helpdesk" system.',
        'Answers questions like "where is my ticket".',
    ],
)
def test_what_is_no_claim_about_these_outputs(description):
    assert findings(description, tickets("open", "closed")) == []


def test_values_in_lists_and_in_a_bare_result_are_found():
    [found] = findings("Each has a status: open or resolved.", [{"tickets": tickets("open", "closed")}])
    assert found.field == "tickets[].status"
    [found] = findings("Returns 'resolved'.", ["closed"])
    assert found.message.startswith('The result is "closed"')


def test_a_description_in_the_output_schema_counts():
    schema = {"properties": {"status": {"type": "string", "description": "open or resolved"}}}
    assert [found.field for found in findings("Gets a ticket.", tickets("closed"), schema)] == ["status"]


def test_breaches_of_the_schema_are_grouped():
    item = {"properties": {"status": {"enum": ["open", "resolved"]}}, "required": ["owner"]}
    outputs = [tickets("closed", "closed", "done"), [{"status": "open", "owner": "a"}]]
    assert sorted(found.message for found in findings("", outputs, {"items": item})) == [
        "`[].owner` is required. Outputs that break this: 1 of 2.",
        '`[].status` must be one of "open", "resolved". '
        'Outputs that break this: 1 of 2, with "closed", "done".',
    ]


def test_a_return_type_is_as_lenient_as_at_run_time():
    class Ticket(BaseModel):
        opened: datetime

    @tool(effect="read")
    def get_ticket() -> Ticket:
        """Gets a ticket."""

    assert find_drift([get_ticket], [Sample("get_ticket", "", {"opened": "2030-01-31T09:30:00"})]) == []
    assert len(find_drift([get_ticket], [Sample("get_ticket", "", {"opened": "soon"})])) == 1


async def test_placeholders_and_stand_ins_are_no_drift(db):
    async with shop([LOOKUP, "Shipped."], db=db) as agent:
        await say(agent)
        samples = [
            *from_journal(agent.journal, "support", None),
            *from_recordings({"r": recording_of(agent)}),
        ]
    assert [sample.output["email"][:7] for sample in samples] == ["[EMAIL_", "person1"]
    assert find_drift(TOOLS, samples) == []


def ticket_tool(states):
    class Ticket(BaseModel):
        status: states

    @tool(effect="read")
    def get_ticket() -> Ticket:
        """Gets a ticket, whose status is open or resolved."""
        return {"status": "closed"}

    return get_ticket


async def test_an_output_that_was_refused_at_the_time_is_evidence_until_the_schema_is_mended():
    old = ticket_tool(Literal["open", "resolved"])
    async with shop([Call("get_ticket"), "Sorry."], tools=[old]) as agent:
        result = await say(agent)
        sources = [
            list(from_journal(agent.journal, "support", None)),
            list(from_recordings({"r": recording_of(agent)})),
        ]
    for samples, source in zip(sources, (result.calls[0].id, "r, call 1"), strict=True):
        schema, description = find_drift([old], samples)
        assert schema.message.endswith('Outputs that break this: 1 of 1, with "closed".')
        assert schema.sources == description.sources == (source,)
        mended = ticket_tool(Literal["open", "closed"])
        assert [found.kind for found in find_drift([mended], samples)] == ["description"]


def corpus_tools(corpus, domain):
    rows = [row for row in corpus("trajectories/tau2_tools.jsonl") if row.pop("domain") == domain]
    return [Tool.from_schema(row, lambda ctx, arguments: None, effect="read") for row in rows]


def test_the_airline_outputs_give_no_noise(corpus):
    results = [
        m for log in corpus("trajectories/tau_airline_gpt4o.jsonl") for m in log["messages"] if "name" in m
    ]
    samples = [
        Sample(m["name"], "", json.loads(m["content"]) if m["content"][:1] in ("[", "{") else m["content"])
        for m in results
    ]
    assert len(samples) == 1164
    assert find_drift(corpus_tools(corpus, "airline"), samples) == []


def test_real_descriptions_are_held_against_real_orders(corpus):
    tools, orders = corpus_tools(corpus, "retail"), corpus("trajectories/tau2_retail_orders.jsonl")
    cancelled = [order for order in orders if order["status"] == "cancelled"]
    samples = [Sample(tool.name, "", order) for tool in tools for order in orders[:200]]
    samples = [s for s in samples if s.tool not in ("cancel_pending_order", "return_delivered_order_items")]
    assert (
        find_drift(tools, samples + [Sample("cancel_pending_order", "", order) for order in cancelled]) == []
    )

    respelt = [Sample("cancel_pending_order", "", {**order, "status": "canceled"}) for order in cancelled]
    [found] = find_drift(tools, respelt)
    assert '"canceled"' in found.message and 'never "cancelled"' in found.message
