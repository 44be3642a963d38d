"""The tools that Anthropic defines and the application runs."""

import pytest

from tests.agents import outcomes, results
from toolrail import Agent, SetupError, Tool, ToolError
from toolrail.testing import Call

MEMORY = {"type": "memory_20250818", "name": "memory"}
BASH = {"type": "bash_20250124", "name": "bash", "strict": True}
EDITOR = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 9_000}
VIEW = {"command": "view", "path": "/memories", "view_range": [1, 5]}


def echo(ctx, arguments):
    return f"ran {arguments['command']}"


@pytest.mark.parametrize(
    ("definition", "arguments"), [(MEMORY, VIEW), (EDITOR, VIEW), (BASH, {"command": "ls"})]
)
async def test_the_api_gets_the_dict_as_it_is_and_the_handler_gets_the_calls(scripted, definition, arguments):
    item = Tool.from_schema(definition, echo, effect="write")
    agent, claude = scripted([Call(item.name, {"command": 5}), Call(item.name, arguments), "Done."], item)
    assert outcomes(await agent.run("Go")) == ["invalid_arguments", "ok"]
    [sent] = claude.requests[0]["tools"]
    assert {key: sent[key] for key in sent if key != "cache_control"} == definition
    assert f"ran {arguments['command']}" in str(results(claude.requests[-1]))


@pytest.mark.parametrize("key", ["path", "old_path", "new_path"])
@pytest.mark.parametrize(
    "path", ["/memories/../shop.db", "/shop.db", "/memories//shop.db", "/memories2/a", "/memories/\n/../../a"]
)
def test_a_memory_path_cannot_leave_its_folder(key, path):
    memory = Tool.from_schema(MEMORY, echo, effect="write")
    assert memory.validate({"command": "rename", key: "/memories/trips/2030.md"})
    with pytest.raises(ToolError, match=f"`{key}` must match"):
        memory.validate({"command": "rename", key: path})


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({**MEMORY, "name": "notes"}, "the API fixes this tool's name"),
        ({**MEMORY, "input_schema": {"type": "object"}}, "has its own input_schema"),
        ({"type": "web_search_20250305", "name": "web_search"}, "straight into the agent's tools"),
        ({"type": "computer_toolset_20260801"}, "cannot run tools of the type"),
    ],
)
def test_a_dict_that_cannot_take_a_handler_is_refused(definition, message):
    with pytest.raises(SetupError, match=message):
        Tool.from_schema(definition, echo, effect="write")


@pytest.mark.parametrize("definition", [MEMORY, BASH, EDITOR])
def test_without_a_handler_the_agent_refuses_the_dict_at_once(definition):
    with pytest.raises(SetupError, match="Give it a handler"):
        Agent("desk", tools=[definition])
