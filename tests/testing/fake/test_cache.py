import pytest

from toolrail.testing import FakeClaude

MARK = {"type": "ephemeral"}
HOUR = {**MARK, "ttl": "1h"}
TOOL = {"name": "find", "description": "d" * 3934, "input_schema": {"type": "object"}}  # 1,000 tokens


def text(tokens, **fields):
    return {"type": "text", "text": "word" * tokens, **fields}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def round_of_calls(count, content="ok", **input):
    calls = [{"type": "tool_use", "id": f"c{i}", "name": "find", "input": input} for i in range(count)]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": content} for call in calls]
    return [{"role": "assistant", "content": calls}, user(*results)]


@pytest.fixture
def fake():
    return FakeClaude(lambda request: "ok")


@pytest.fixture
def send(fake):
    """Gives the tokens read from the cache, written to it, and left out of it."""

    async def send(*messages, model="claude-sonnet-5-6", **fields):
        reply = await fake.client().messages.create(model=model, max_tokens=9, messages=messages, **fields)
        usage = reply.usage
        return usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens

    return send


async def test_nothing_is_cached_without_a_mark(send):
    assert [await send(user(text(600))) for _ in range(2)] == [(0, 0, 600)] * 2


async def test_the_prefix_up_to_a_mark_is_written_and_then_read(send):
    assert await send(user(text(600, cache_control=MARK), text(5))) == (0, 600, 5)
    assert await send(user(text(600, cache_control=MARK), text(7))) == (600, 0, 7)


async def test_the_automatic_mark_follows_a_growing_history(send):
    assert await send(user(text(600)), cache_control=MARK) == (0, 600, 0)
    assert await send(user(text(600), text(40)), cache_control=MARK) == (600, 40, 0)


@pytest.mark.parametrize(("model", "least"), [("claude-sonnet-5-6", 512), ("claude-haiku-4-5", 4096)])
async def test_a_short_prefix_is_not_cached(send, model, least):
    assert await send(user(text(least - 1)), model=model, cache_control=MARK) == (0, 0, least - 1)
    assert await send(user(text(least)), model=model, cache_control=MARK) == (0, least, 0)


@pytest.mark.parametrize(("added", "read"), [(19, 600), (20, 0)])
async def test_a_mark_looks_at_twenty_positions(send, added, read):
    await send(user(text(600)), cache_control=MARK)
    assert (await send(user(text(600), *[text(1)] * added), cache_control=MARK))[0] == read


async def test_a_run_of_calls_or_results_is_one_position(send):
    await send(user(text(600)), cache_control=MARK)
    assert (await send(user(text(600)), *round_of_calls(30), cache_control=MARK))[0] == 600


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"max_tokens": 50}, 3000),
        ({"tool_choice": {"type": "none"}}, 2000),
        ({"output_config": {"effort": "high"}}, 2000),
        ({"thinking": {"type": "adaptive"}}, 2000),
        ({"system": [text(999, cache_control=MARK)]}, 1000),
        ({"speed": "fast"}, 1000),
        ({"tools": [{**TOOL, "name": "seek", "cache_control": MARK}]}, 0),
        ({"model": "claude-opus-5-6"}, 0),
    ],
)
async def test_a_change_loses_its_own_level_and_those_after_it(send, change, read):
    marked = {"tools": [{**TOOL, "cache_control": MARK}], "system": [text(1000, cache_control=MARK)]}
    assert await send(user(text(1000)), cache_control=MARK, **marked) == (0, 3000, 0)
    assert (await send(user(text(1000)), cache_control=MARK, **marked, extra_body=change))[0] == read


async def test_reordered_keys_miss(send):
    await send(user(text(600)), *round_of_calls(1, zone=1, id=2), cache_control=MARK)
    assert (await send(user(text(600)), *round_of_calls(1, id=2, zone=1), cache_control=MARK))[0] == 0


async def test_writes_are_split_by_lifetime_and_expire_unless_used(fake, send, monkeypatch):
    async def send_at(seconds):
        monkeypatch.setattr("toolrail.testing.fake.cache.monotonic", lambda: seconds)
        return await send(user(text(600, cache_control=HOUR), text(50, cache_control=MARK)))

    await send_at(0)
    assert fake.usages[0]["cache_creation"] == {
        "ephemeral_1h_input_tokens": 600,
        "ephemeral_5m_input_tokens": 50,
    }
    assert [(await send_at(seconds))[0] for seconds in (299, 598, 900, 4501)] == [650, 650, 600, 0]


async def test_a_deferred_tool_is_free_until_referenced_and_keeps_the_prefix(send):
    tools = [TOOL, {**TOOL, "name": "later", "defer_loading": True}]
    assert await send(user(text(10)), tools=tools, cache_control=MARK) == (0, 1010, 0)
    loading = round_of_calls(1, [{"type": "tool_reference", "tool_name": "later"}])
    read, written, _ = await send(user(text(10)), *loading, tools=tools, cache_control=MARK)
    assert read == 1010
    assert 1000 < written < 1100
