import pytest

from tests.agents import assert_each_extends_the_last, last_texts, outcomes
from toolrail import Limits, tool
from toolrail.testing import Call, Reply


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @tool(effect="write")
    def send(to: str, body: str = "") -> str:
        """Sends."""
        sent.append((to, body))
        return "sent"

    return send


def search(n):
    return {"type": "server_tool_use", "id": f"srvtoolu_{n}", "name": "web_search", "input": {"query": "q"}}


WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


async def test_a_paused_turn_is_resent_unchanged(scripted):
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    agent, claude = scripted([Reply([search(1)], stop_reason="pause_turn"), [found, "Found it."]], WEB_SEARCH)
    result = await agent.run("Search")
    assert (result.status, result.text, result.calls) == ("completed", "Found it.", [])
    assert [m["role"] for m in claude.requests[1]["messages"]] == ["user", "assistant"]
    assert claude.requests[1]["messages"][1]["content"][-1]["id"] == "srvtoolu_1"
    assert claude.requests[0]["tools"][0]["type"] == "web_search_20250305"


async def test_endless_pauses_meet_the_iteration_limit_and_the_conversation_goes_on(scripted):
    pauses = [Reply([search(n)], stop_reason="pause_turn") for n in range(3)]
    agent, _ = scripted([*pauses, "I gave up.", "Hello."], WEB_SEARCH, limits=Limits(iterations=3))
    result = await agent.run("Search")
    assert (result.status, result.reason, result.text) == ("limit_reached", "iterations", "I gave up.")
    assert (await agent.run("Hi", conversation=result.conversation)).text == "Hello."


async def test_a_call_cut_by_max_tokens_is_dropped_and_asked_for_with_more_room(scripted, send, sent):
    cut = Reply(Call("send", {"to": "a"}), stop_reason="max_tokens")
    agent, claude = scripted([cut, Call("send", {"to": "a", "body": "b"}), "Done."], send, max_tokens=1000)
    result = await agent.run("Send")
    assert (sent, outcomes(result)) == ([("a", "b")], ["ok"])
    assert [request["max_tokens"] for request in claude.requests[:2]] == [1000, 2000]
    assert claude.requests[0]["messages"] == claude.requests[1]["messages"]


async def test_asking_with_more_room_is_bounded(scripted, send, sent):
    agent, claude = scripted(lambda _: Reply(Call("send", {"to": "a"}), stop_reason="max_tokens"), send)
    result = await agent.run("Send")
    assert (result.status, result.reason, sent, len(claude.requests)) == ("truncated", "max_tokens", [], 3)


async def test_text_cut_by_max_tokens_is_returned_as_truncated(scripted):
    agent, _ = scripted([Reply("Your order is", stop_reason="max_tokens")])
    result = await agent.run("Hi")
    assert (result.status, result.text) == ("truncated", "Your order is")


@pytest.mark.parametrize(
    ("stop", "status", "reason"),
    [
        ("end_turn", "truncated", "call_not_run"),
        ("stop_sequence", "truncated", "call_not_run"),
        ("pause_turn", "truncated", "call_not_run"),
        ("refusal", "refused", "refusal"),
        ("model_context_window_exceeded", "truncated", "context_window"),
        ("server_timeout", "truncated", "unknown_stop_reason"),
        ("invented_next_year", "truncated", "unknown_stop_reason"),
    ],
)
async def test_only_tool_use_runs_a_call(scripted, send, sent, stop, status, reason):
    agent, claude = scripted([Reply(["So", Call("send", {"to": "a"})], stop_reason=stop), "Hello."], send)
    result = await agent.run("Send")
    assert (result.status, result.reason, sent) == (status, reason, [])
    assert (await agent.run("Hi", conversation=result.conversation)).text == "Hello."
    assert_each_extends_the_last(claude.requests[1:] if stop == "refusal" else claude.requests)


async def test_a_refusal_discards_its_partial_text(scripted):
    agent, _ = scripted([Reply("First you take ", stop_reason="refusal")])
    events = [event async for event in agent.stream("Hi")]
    assert [event.kind for event in events] == ["text", "discard", "done"]
    assert events[-1].result.text == ""


async def test_failed_schema_enforcement_is_resent_then_reported(scripted, send, sent):
    agent, claude = scripted(
        lambda _: Reply(Call("send", {"to": "a"}), stop_reason="schema_enforcement_failed"), send
    )
    result = await agent.run("Send")
    assert (result.reason, sent) == ("schema_enforcement_failed", [])
    assert [len(request["messages"]) for request in claude.requests] == [1, 1, 1]


async def test_an_empty_reply_is_not_stored_and_claude_is_nudged(scripted):
    agent, claude = scripted([Reply([], stop_reason="end_turn"), "Sorry, here."])
    assert (await agent.run("Hi")).text == "Sorry, here."
    assert last_texts(claude.requests[1]) == ["Hi", "Your last reply was empty. Please answer now."]


async def test_tool_use_with_no_call_ends_the_run(scripted):
    agent, _ = scripted([Reply("Nothing to call.", stop_reason="tool_use")])
    assert (await agent.run("Hi")).status == "completed"


@pytest.mark.parametrize("raw", ['{"to": "a", "body": "cu', '{"to": NaN}', '["a"]', '{"to": "a", "to": "b"}'])
async def test_arguments_that_are_not_strict_json_never_run(scripted, send, sent, raw):
    agent, _ = scripted([Call("send", {}, raw=raw), "Sorry."], send)
    assert (outcomes(await agent.run("Send")), sent) == (["invalid_arguments"], [])


async def test_a_reused_tool_use_id_is_replaced(scripted, send, sent):
    script = [Call("send", {"to": "a"}, id="same"), Call("send", {"to": "b"}, id="same"), "Done."]
    agent, _ = scripted(script, send)
    assert outcomes(await agent.run("Send")) == ["ok", "ok"]
