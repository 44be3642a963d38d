"""Histories from other stores are repaired into what the API takes."""

import pytest

from tests.agents import results
from toolrail import SetupError

HI = {"type": "text", "text": "Hi"}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def calls(*ids):
    blocks = [{"type": "tool_use", "id": id, "name": "get", "input": {"n": n}} for n, id in enumerate(ids)]
    return {"role": "assistant", "content": blocks}


def result(id, content="found", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


HISTORIES = {
    "another provider's id": [calls("functions.get:0"), user(result("functions.get:0"))],
    "an id in two turns": [calls("a"), user(result("a")), calls("a"), user(result("a"))],
    "an id twice in a turn": [calls("a", "a"), user(result("a"), result("a"))],
    "ids that repair makes equal": [calls("a.b", "a:b", ""), user(result("a:b"), result(""), result("a.b"))],
    "a message for each result": [calls("a", "b"), user(result("a")), user(HI), user(result("b"))],
    "a message for each call": [calls("a"), calls("b"), user(result("a"), result("b"))],
    "text before a result": [calls("a"), user(HI, result("a"))],
    "an empty error": [calls("a"), user(result("a", [{"type": "text", "text": ""}], is_error=True))],
    "an open server call": [
        {
            "role": "assistant",
            "content": [HI, {"type": "server_tool_use", "id": "s", "name": "x", "input": {}}],
        }
    ],
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
async def test_an_ordinary_history_is_accepted(scripted, history):
    agent, _ = scripted(["Hello."], db=":memory:")
    assert (await agent.run("Hi", history=[user(HI), *history])).text == "Hello."


async def test_each_result_stays_with_its_call(scripted):
    agent, claude = scripted(["Hello."], db=":memory:")
    history = [user(HI), calls("a.b", "a:b"), user(result("a:b", "second"), result("a.b", "first"))]
    await agent.run("Hi", history=history)
    asked = claude.requests[0]["messages"][1]
    contents = {block["tool_use_id"]: block["content"] for block in results(claude.requests[0])}
    assert [contents[block["id"]] for block in asked["content"]] == ["first", "second"]


@pytest.mark.parametrize(
    "history", [[calls("a")], [user(result("a"))], [calls("a"), user(HI), calls("b"), user(result("a"))]]
)
async def test_a_call_without_its_result_is_named(scripted, history):
    agent, _ = scripted([], db=":memory:")
    with pytest.raises(SetupError, match="the call 'a' needs"):
        await agent.run("Hi", history=history)
