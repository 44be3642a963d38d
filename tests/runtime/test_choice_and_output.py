import contextlib
import json
import subprocess
import sys

import pytest
from pydantic import BaseModel, Field

from tests.agents import assert_each_extends_the_last, eventually, last_texts, outcomes
from tests.channels.receivers import Inbox
from toolrail import NonComplianceError, SetupError, tool
from toolrail.testing import Call


@tool(effect="read")
def extract(name: str) -> str:
    """Extracts."""
    return name


@tool(effect="read")
def other() -> str:
    """Does something else."""
    return "other"


EXTRACT = Call("extract", {"name": "x"})


@pytest.mark.parametrize(
    ("choice", "sent"), [("any", {"type": "any"}), (extract, {"type": "tool", "name": "extract"})]
)
async def test_a_model_that_can_be_forced_is_forced_on_the_first_request_only(scripted, choice, sent):
    agent, claude = scripted([EXTRACT, "Done."], extract, model="claude-haiku-5-5")
    await agent.run("Go", tool_choice=choice)
    assert [request.get("tool_choice") for request in claude.requests] == [sent, None]
    assert last_texts(claude.requests[0]) == ["Go"]


async def test_otherwise_it_is_instructed_and_a_reply_that_ignores_that_is_dropped(scripted):
    agent, claude = scripted(["No need.", Call("other", {}), EXTRACT, "Done."], extract, other)
    result = await agent.run("Go", tool_choice=extract)
    assert [(call.name, call.outcome) for call in result.calls] == [("extract", "ok")]
    assert "must call the tool extract" in last_texts(claude.requests[0])[1]
    assert "No need." not in json.dumps(claude.requests)
    assert_each_extends_the_last(claude.requests)


async def test_budgeted_thinking_falls_back_to_the_instruction(scripted):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    agent, claude = scripted([EXTRACT, "Done."], extract, model="claude-sonnet-4-6", request=thinking)
    assert outcomes(await agent.run("Go", tool_choice=extract)) == ["ok"]
    assert "tool_choice" not in claude.requests[0]


async def test_lasting_non_compliance_is_a_named_error_and_the_conversation_goes_on(scripted):
    agent, _ = scripted(["No."] * 3 + ["Hello."], extract)
    with pytest.raises(NonComplianceError, match="tool_choice='any'") as raised:
        await agent.run("Go", tool_choice="any")
    assert (await agent.run("Hi", conversation=raised.value.conversation)).text == "Hello."


async def test_none_keeps_the_tools_in_the_prefix_and_runs_nothing(scripted):
    agent, claude = scripted([EXTRACT, "Fine."], extract)
    assert (await agent.run("Go", tool_choice="none")).calls == []
    assert claude.requests[0]["tool_choice"] == {"type": "none"} and claude.requests[0]["tools"]


@pytest.mark.parametrize("choice", [other, "required", {"type": "any"}])
async def test_a_wrong_choice_is_refused_before_any_request(scripted, choice):
    agent, claude = scripted([], extract)
    with pytest.raises(SetupError, match="tool_choice"):
        await agent.run("Go", tool_choice=choice)
    assert claude.requests == []


class Triage(BaseModel):
    topic: str
    urgency: int = Field(ge=1, le=3)


class Tree(BaseModel):
    children: list["Tree"]


async def test_output_takes_one_request_when_there_are_no_tools(scripted):
    agent, claude = scripted(['{"topic": "refund", "urgency": 2}'])
    assert (await agent.run("Sort this", output=Triage)).output == Triage(topic="refund", urgency=2)
    [request] = claude.requests
    assert request["output_config"]["format"]["type"] == "json_schema"


async def test_output_follows_tool_calls_and_is_corrected_when_invalid(scripted):
    script = [EXTRACT, '{"topic": "a", "urgency": 9}', '{"topic": "a", "urgency": 3}']
    agent, claude = scripted(script, extract)
    assert (await agent.run("Sort this", output=Triage)).output.urgency == 3
    assert "urgency" in last_texts(claude.requests[2])[0]


async def test_output_that_never_validates_is_a_named_error(scripted):
    agent, _ = scripted(lambda _: "Sure!")
    with pytest.raises(NonComplianceError, match="`output` type"):
        await agent.run("Sort this", output=Triage)


@pytest.mark.parametrize("last", ['{"topic": "a", "urgency": 3}', "Wrong."], ids=["corrected", "given up"])
async def test_a_rejected_answer_is_said_to_no_reader(scripted, sqlite_db, last):
    said = ["Looking."] if last == "Wrong." else ["Looking.", last]
    inbox, streamed = Inbox(), []

    def show(event):
        if event.kind == "text":
            streamed.extend(event.text)
        elif event.kind == "discard":
            del streamed[len(streamed) - event.characters :]

    agent, _ = scripted([["Looking.", EXTRACT], "Wrong.", "Wrong.", last], extract, deliver=[inbox])
    with pytest.raises(NonComplianceError) if last == "Wrong." else contextlib.nullcontext():
        assert (await agent.run("Sort", output=Triage, conversation="c", on_event=show)).replies == said
    assert [it.text for it in agent.journal.messages("c") if it.role == "assistant"] == said
    assert "".join(streamed).splitlines() == said
    await eventually(lambda: len(inbox.got) >= 2)
    assert inbox.texts()[: len(said)] == said and "Wrong." not in inbox.texts()
    command = [sys.executable, "-m", "toolrail", "show", "c", "--db", str(sqlite_db)]
    timeline = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert {"dropped" in line for line in timeline.splitlines() if "Wrong." in line} == {True}


async def test_a_type_beyond_strict_mode_is_asked_for_in_words(scripted):
    agent, claude = scripted(['```json\n{"children": [{"children": []}]}\n```'])
    assert (await agent.run("Draw", output=Tree)).output == Tree(children=[Tree(children=[])])
    assert "output_config" not in claude.requests[0] and "children" in last_texts(claude.requests[0])[1]
