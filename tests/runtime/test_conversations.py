import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from tests.agents import assert_each_extends_the_last, eventually, last_texts, outcomes, results
from toolrail import AccessError, Agent, ModelError, NotFoundError, SetupError, tool
from toolrail.journal.log import conversations
from toolrail.testing import Call, FakeClaude, Fault, Reply


@tool(effect="read")
def look(zone: int = 0, id: int = 0) -> str:
    """Looks."""
    return "seen " * 400


def kinds(request):
    return [block["type"] for message in request["messages"] for block in message["content"]]


async def test_a_reloaded_conversation_is_sent_byte_for_byte(scripted, db):
    thinking = [
        {"type": "thinking", "thinking": ""},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "thinking", "thinking": "Write to erika@example.org"},
    ]
    script = FakeClaude([[*thinking, Call("look", {"zone": 1, "id": 2})], "Seen.", "Bye."])
    agent, claude = scripted(script, look, db=db)
    first = await agent.run("Look")
    second = await agent.replace().run("Thanks", conversation=first.conversation)
    assert_each_extends_the_last(claude.requests)
    sent = claude.requests[2]["messages"][1]["content"]
    assert [block.get("thinking") for block in sent] == ["", None, "Write to erika@example.org", None]
    assert (list(sent[3]), list(sent[3]["input"])) == (["type", "id", "name", "input"], ["zone", "id"])
    assert second.usage.cache_read_tokens > 500


async def test_cache_marks_stay_within_four_and_the_callers_are_kept(scripted):
    system = [
        {"type": "text", "text": f"Rule {n}", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
        for n in range(3)
    ]
    turns = [[Call("look", {"zone": n}), Call("look", {"id": n + 1})] for n in range(9)]
    agent, claude = scripted([*turns, "Done."], look.replace(max_calls=20), system=system)
    await agent.run("Go")
    for request in claude.requests:
        assert json.dumps(request).count("cache_control") == 4 and request["system"][:3] == system


@pytest.mark.parametrize("change", [{"system": "New rules"}, {"tools": [look.replace(description="Peeks.")]}])
async def test_a_new_prompt_or_tool_is_adopted_and_earlier_thinking_dropped(scripted, change):
    agent, claude = scripted([Call("look", {}), "Seen.", "Hello.", "Bye."], look)
    await agent.run("Look", conversation="c")
    changed = agent.replace(**change)
    await changed.run("Hi", conversation="c")
    await changed.run("Bye", conversation="c")
    assert [kinds(request).count("thinking") for request in claude.requests] == [0, 1, 0, 1]


async def test_thinking_that_the_api_calls_stale_is_dropped_once(scripted):
    stale = Fault.status(400, message="Invalid `signature`: the block is bound to a different conversation")
    agent, claude = scripted(["One.", stale, "Two."])
    await agent.run("Hi", conversation="c")
    assert (await agent.run("Hi", conversation="c")).text == "Two." and "thinking" not in kinds(
        claude.requests[-1]
    )


async def test_a_message_that_is_refused_for_good_is_withdrawn(scripted):
    too_long = Fault.status(400, message="prompt is too long: 1200000 tokens > 1000000 maximum")
    agent, claude = scripted(["One.", too_long, "Two."])
    await agent.run("Hi", conversation="c")
    with pytest.raises(ModelError, match="too long"):
        await agent.run("War and Peace", conversation="c")
    assert (await agent.run("Hello", conversation="c")).text == "Two."
    assert "War and Peace" not in json.dumps(claude.requests[-1])


async def test_a_result_that_is_refused_for_good_is_replaced(scripted):
    agent, claude = scripted([Call("look", {}), Fault.status(413), "Sorry."], look)
    with pytest.raises(ModelError, match="too large"):
        await agent.run("Look", conversation="c")
    await agent.run("Hello", conversation="c")
    assert "cannot be shown" in results(claude.requests[-1])[0]["content"]


async def test_a_missing_key_and_a_wrong_model_are_plain_errors(scripted):
    with pytest.raises(SetupError, match="ANTHROPIC_API_KEY"):
        await Agent("support", db=":memory:").run("Hi")
    agent, _ = scripted([], model="claude-sonet-5-6", may_refuse=True)
    with pytest.raises(ModelError, match="'claude-sonet-5-6' was not found"):
        await agent.run("Hi")


async def test_api_retries_are_bounded_and_the_same_message_id_picks_the_run_up(scripted):
    agent, claude = scripted([Fault.status(529)] * 5 + ["Back."])
    with pytest.raises(ModelError, match="overloaded"):
        await agent.run("Hi", message_id="m")
    assert (len(claude.requests), agent.journal.due()) == (5, [])
    assert (await agent.run("Hi", message_id="m")).text == "Back." and last_texts(claude.requests[-1]) == [
        "Hi"
    ]


async def test_a_retry_after_beyond_the_deadline_is_not_waited_for(scripted):
    agent, claude = scripted([Fault.status(429, headers={"retry-after": "86400"})])
    with pytest.raises(ModelError, match="rate limit"):
        await agent.run("Hi")
    assert len(claude.requests) == 1


@pytest.mark.parametrize("conversation", ["c", None])
async def test_a_repeated_message_id_is_not_run_again(scripted, db, conversation):
    agent, claude = scripted([Reply(Call("look", {}), delay=0.05), "Seen."], look, db=db)
    options = {"user": "u", "conversation": conversation, "message_id": "m"}
    first, second = await asyncio.gather(agent.run("Look", **options), agent.replace().run("Look", **options))
    assert first == second == await agent.run("Look", **options) and len(claude.requests) == 2


async def test_messages_that_arrive_during_a_run_wait_their_turn(scripted, db):
    agent, claude = scripted(lambda request: Reply(f"Re: {last_texts(request)[-1]}", delay=0.02), db=db)
    done = await asyncio.gather(*(agent.run(word, conversation="c") for word in "abcd"))
    assert [result.text for result in done] == [f"Re: {word}" for word in "abcd"]
    assert_each_extends_the_last(claude.requests)


async def test_a_conversation_belongs_to_its_user_and_its_agent(scripted, db):
    agent, _ = scripted(["Hi."], db=db)
    await agent.run("Hi", user="a", conversation="c")
    for intruder, user in [(agent, "b"), (agent, None), (agent.replace(name="sales"), "a")]:
        with pytest.raises(AccessError):
            await intruder.run("Hi", user=user, conversation="c")
    with pytest.raises(NotFoundError):
        await agent.resume("d")


async def test_cancelling_during_a_request_leaves_a_conversation_that_goes_on(scripted):
    agent, claude = scripted([Fault.stall("Let me see"), "Hello."])
    run = asyncio.create_task(agent.run("Hi", conversation="c"))
    await eventually(lambda: claude.requests)
    run.cancel()
    await asyncio.wait([run])
    assert ((await agent.resume("c")).reason, agent.journal.due()) == ("cancelled", [])
    assert (await agent.run("Again", conversation="c")).text == "Hello."


HISTORY = [
    {"role": "user", "content": "Look"},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "look", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "seen"}]},
    {"role": "assistant", "content": "Seen."},
]


async def test_history_starts_a_conversation_and_none_of_its_calls_run(scripted):
    agent, claude = scripted([Call("look", {}, id="t1"), "Again."], look)
    assert outcomes(await agent.run("Once more", history=HISTORY, conversation="c")) == ["ok"]
    assert kinds(claude.requests[0]) == ["text", "tool_use", "tool_result", "text", "text"]
    with pytest.raises(SetupError, match="only starts"):
        await agent.run("Hi", history=HISTORY, conversation="c")


@pytest.mark.parametrize(
    ("message", "options", "cause"),
    [
        (" \n", {}, "is empty"),
        (None, {}, "must be a text"),
        ([{"text": "Hi"}], {}, "not a content block"),
        ("x" * 500_001, {}, "the limit is 500,000"),
        ("Hi", {"user": 7}, "`user`"),
        ("Hi", {"conversation": "a\x00"}, "`conversation`"),
        ("Hi", {"history": HISTORY[:2]}, "tool_result in message 3"),
        ("Hi", {"history": [{"role": "system", "content": "Hi"}]}, "Message 1"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_bad_message_is_refused_before_anything_is_stored(scripted, message, options, cause):
    agent, _ = scripted([])
    with pytest.raises(SetupError, match=cause):
        await agent.run(message, **options)
    assert agent.journal.conversations() == []


async def test_nul_and_lone_surrogates_in_a_message_are_stored_and_sent(scripted, db):
    agent, claude = scripted(["Hi\x00."], db=db)
    assert (await agent.run("a\x00b\ud800")).text == "Hi\x00." and last_texts(claude.requests[0])[0][
        :3
    ] == "a\x00b"


async def test_sync_methods_work_inside_a_running_loop_and_in_memory(scripted):
    agent, _ = scripted(["One.", "Two."], db=":memory:")
    first = agent.run_sync("Hi")
    assert agent.resume_sync(first.conversation) == first
    assert (await agent.run("Hi", conversation=first.conversation)).text == "Two."


async def test_an_open_run_is_due_for_a_reader_whose_clock_is_behind(scripted, db, monkeypatch):
    @tool(effect="read")
    def due() -> list[str]:
        """Says what is due while it runs."""
        return agent.journal.due()

    monkeypatch.setattr(conversations, "time", SimpleNamespace(time=lambda: time.time() - 60))
    agent, claude = scripted([Call("due"), "Done."], due, db=db)
    await agent.run("Hi", conversation="c")
    assert results(claude.requests[1])[0]["content"] == '["c"]'
    assert agent.journal.due() == []
