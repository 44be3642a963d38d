"""What toolrail assumes about the API, checked with a few small requests.

`make test-live` runs these against Claude, for at most CAP dollars. The ordinary suite runs the same
checks against FakeClaude, which shows that the checks work and that the fake shares the assumptions.
"""

import base64
import json
import os
import struct
import uuid
import zlib
from decimal import Decimal

import anthropic
import pytest

from toolrail import Agent, Limits, tool
from toolrail.claude import (
    REQUEST_OVERHEAD,
    Claude,
    Prices,
    RequestFailed,
    build_request,
    input_bound,
    profile,
    storable,
)
from toolrail.claude.counting import countable
from toolrail.core import prompts
from toolrail.driver.replies.prompt import with_margin
from toolrail.journal.store import Store
from toolrail.testing import Call, FakeClaude

CAP = Decimal("0.25")
DEFAULT, FAST = "claude-sonnet-5-6", "claude-haiku-5-5"

ORDER = {
    "type": "object",
    "properties": {"order_id": {"type": "string", "pattern": "^ORD-[0-9]{6}$"}},
    "required": ["order_id"],
    "additionalProperties": False,
}
LOOKUP = {"name": "lookup_order", "description": "Gives an order's status.", "input_schema": ORDER}
LOOKUP_CALL = Call("lookup_order", {"order_id": "ORD-000001"})
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
NOWHERE = "https://images.invalid/gone.png"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(reply):
    return {"role": "assistant", "content": storable(reply.content)}


def calls(reply):
    return [block for block in reply.content if block["type"] == "tool_use"]


QUESTION = user(text("Use your tools to find the status of order ORD-000001."))


class Purse:
    """Reserves the most that a request can cost before it is sent."""

    def __init__(self):
        self.spent = Decimal(0)
        self.prices = Prices(None)

    async def send(self, claude, request):
        model = request["model"]
        bound = input_bound([request.get(part) for part in ("tools", "system", "messages", "output_config")])
        bound += REQUEST_OVERHEAD
        prompt, token = self.prices.ceiling(model, bound, {})
        reserved = prompt + token * request["max_tokens"]
        if self.spent + reserved > CAP:
            pytest.fail(f"${self.spent} is spent, and this request could pass the cap of ${CAP}")
        self.spent += reserved
        try:
            reply = await claude.send(request)
        except RequestFailed as error:
            self.spent -= 0 if error.lost else reserved
            raise
        self.spent += self.prices.cost(model, reply.usage) - reserved
        assert reply.usage.prompt_tokens <= bound
        return reply


@pytest.fixture(scope="module")
def purses():
    return {"claude": Purse(), "fake": Purse()}


@pytest.fixture
def script():
    """The fake's replies. Claude ignores them."""
    return []


@pytest.fixture(params=[pytest.param("claude", marks=pytest.mark.live), "fake"])
async def claude(request, script):
    if request.param == "claude":
        if not (os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")):
            pytest.skip("ANTHROPIC_API_KEY is not set")
        real = Claude(None)
        yield request.param, real
        await real.aclose()
    else:
        summary = "The user's dog is Biscuit."
        fake = FakeClaude(lambda _: script.pop(0), thinking=True, summary=summary, workspaces=["wrkspc_a"])
        fake.gone.add(NOWHERE)
        with fake.serve() as url:
            async with anthropic.AsyncAnthropic(api_key="fake", base_url=url) as sdk:
                yield request.param, Claude(sdk)


@pytest.fixture
def ask(claude, purses):
    def ask(model, messages=(QUESTION,), **given):
        usual = {"system": [], "tools": [LOOKUP], "max_tokens": 1000, "effort": "low", "extra": {}}
        request = build_request(model=model, messages=messages, **usual | given)
        return purses[claude[0]].send(claude[1], request)

    return ask


async def refusal(sending):
    with pytest.raises(RequestFailed) as caught:
        await sending
    assert caught.value.refused, str(caught.value)
    return caught.value


async def test_the_default_model_refuses_a_forced_tool(ask):
    assert not profile(DEFAULT).forcing
    assert "tool_choice" in str(await refusal(ask(DEFAULT, tool_choice={"type": "any"})))


async def test_the_fast_model_obeys_a_forced_tool(ask, script):
    script.append(LOOKUP_CALL)
    assert profile(FAST).forcing
    reply = await ask(FAST, tool_choice={"type": "tool", "name": "lookup_order"})
    assert calls(reply)[0]["input"] == {"order_id": "ORD-000001"}


async def test_temperature_is_refused(ask):
    assert "temperature" in str(await refusal(ask(FAST, extra={"temperature": 1})))


async def test_thinking_is_bound_to_what_came_before_it(ask, script):
    script.extend(["4", "Yes", "Yes"])
    puzzle = user(text("How many primes lie between 1000 and 1030? Think it through; give only the number."))
    first = await ask(DEFAULT, [puzzle], system=[text("Be brief.")], effort="high", max_tokens=4000)
    turn = assistant(first)
    plain = turn | {"content": [block for block in turn["content"] if "thinking" not in block["type"]]}
    if plain == turn:
        pytest.skip("Claude gave no answer with thinking, so there is nothing to check")
    follow_up = user(text("Sure? Say yes or no."))

    await ask(DEFAULT, [puzzle, turn, follow_up], system=[text("Be brief.")])
    error = await refusal(ask(DEFAULT, [puzzle, turn, follow_up], system=[text("Be kind.")]))
    assert error.stale_thinking, str(error)
    await ask(DEFAULT, [puzzle, plain, follow_up], system=[text("Be kind.")])


async def test_the_next_request_reads_the_last_from_cache(ask, script):
    script.extend([LOOKUP_CALL, "It has shipped."])
    system = [text(f"Shop {uuid.uuid4()}. " + "Answer questions about orders politely. " * 150)]
    first = await ask(FAST, system=system)
    results = [{"type": "tool_result", "tool_use_id": c["id"], "content": "shipped"} for c in calls(first)]
    second = await ask(FAST, [QUESTION, assistant(first), user(*results or [text("Go on.")])], system=system)
    assert second.usage.cache_read_tokens >= first.usage.cache_write_tokens > 0


async def test_strict_tools_take_a_pattern_but_no_numeric_bound(ask, script):
    script.append(LOOKUP_CALL)
    reply = await ask(DEFAULT, tools=[LOOKUP | {"strict": True}])
    assert calls(reply)[0]["input"] == {"order_id": "ORD-000001"}
    bounded = ORDER | {"properties": {"order_id": {"type": "integer", "minimum": 1}}}
    error = await refusal(ask(DEFAULT, tools=[LOOKUP | {"strict": True, "input_schema": bounded}]))
    assert "minimum" in str(error)


async def test_an_output_schema_gives_json_in_the_last_text_block(ask, script):
    script.append('{"order_id": "ORD-000001"}')
    reply = await ask(FAST, [user(text("Extract the id: I want ORD-000001."))], tools=[], output_schema=ORDER)
    assert json.loads(reply.content[-1]["text"]) == {"order_id": "ORD-000001"}


async def test_a_tool_reference_makes_a_deferred_tool_callable(ask, script):
    script.append(LOOKUP_CALL)
    search = {"name": "find_tools", "description": "Finds tools.", "input_schema": {"type": "object"}}
    call = {"type": "tool_use", "id": "toolu_1", "name": "find_tools", "input": {}}
    found = [{"type": "tool_reference", "tool_name": "lookup_order"}]
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": found}
    messages = [QUESTION, {"role": "assistant", "content": [call]}, user(result)]
    reply = await ask(FAST, messages, tools=[search, LOOKUP | {"defer_loading": True}])
    assert calls(reply)[0]["name"] == "lookup_order"


@pytest.mark.parametrize(
    "block",
    [
        text("".join(chr(0x13000 + n * 7 % 1000) for n in range(3000))),
        text("\ufdfa" * 1000),
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}},
    ],
    ids=["rare characters", "ligatures", "image"],
)
async def test_the_input_bound_holds_for_dense_content(ask, script, block):
    script.append("OK")
    messages = [user(block, text("Say OK."))]
    reply = await ask(FAST, messages, tools=[], max_tokens=50)
    assert 0 < reply.usage.prompt_tokens <= input_bound(messages)


def line_of_pixels(width):
    """A valid PNG, one pixel high."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
    png = (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(width + 1))) + chunk(b"IEND", b"")
    )
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png).decode()}
    return {"type": "image", "source": source}


def counting(messages):
    return build_request(model=FAST, system=[], tools=[LOOKUP], messages=messages, max_tokens=50, extra={})


async def test_a_count_with_its_margin_covers_what_is_billed(claude, ask, script):
    script.append("OK")
    messages = [user(text("Orders ship on Mondays. " * 2000 + "Say OK."))]
    counted = await claude[1].count(counting(messages))
    reply = await ask(FAST, messages, max_tokens=50)
    assert counted / 2 < reply.usage.prompt_tokens <= with_margin(counted)
    assert reply.has_usage and reply.context == reply.usage.total_tokens


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("document", {"type": "file", "file_id": "file_011CNha8iCJcU1wXNR6q4V8w"}),
        ("document", {"type": "url", "url": "https://files.invalid/a.pdf"}),
        ("image", {"type": "url", "url": "https://files.invalid/a.png"}),
    ],
)
async def test_media_that_must_be_fetched_cannot_be_counted(claude, kind, source):
    error = await refusal(claude[1].count(counting([user({"type": kind, "source": source}, text("Read."))])))
    assert (error.status, error.code) == (400, ""), str(error)  # a failed download would have a code


async def test_a_server_tool_is_counted_only_by_leaving_it_out(claude, ask, script):
    script.append("OK")
    messages = [user(text("Say OK."))]
    request = counting(messages) | {"tools": [LOOKUP, SEARCH]}
    await refusal(claude[1].count(request))
    fit = countable(request)
    bound = with_margin(await claude[1].count(fit.request)) + input_bound(fit.left_out)
    reply = await ask(FAST, messages, tools=[LOOKUP, SEARCH], tool_choice={"type": "none"}, max_tokens=16)
    assert reply.usage.prompt_tokens <= bound


async def test_an_earlier_search_is_counted_without_its_tool(claude):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    turn = {"role": "assistant", "content": [search, found, text("Nothing.")]}
    request = counting([QUESTION, turn, user(text("Thanks."))]) | {"tools": [SEARCH]}
    assert await claude[1].count(countable(request).request) > 0


async def test_a_workspace_that_the_key_does_not_reach_is_named_in_the_error(ask):
    with pytest.raises(RequestFailed, match="ANTHROPIC_WORKSPACE_ID"):
        await ask(FAST, extra={"workspace_id": "not-a-workspace"})


async def test_a_refusal_of_content_has_a_path(ask):
    error = await refusal(ask(FAST, [user(text("Hi") | {"colour": "red"})]))
    assert (error.cause, error.paths) == ("content", ["messages.0.content.0"]), str(error)


def answered(reply, *after):
    results = [{"type": "tool_result", "tool_use_id": it["id"], "content": "shipped"} for it in calls(reply)]
    return user(*results, *after)


async def test_a_round_is_answered_without_its_thinking(ask, script):
    """A run that outgrows the context must be compacted between a call and its result."""
    script.extend([LOOKUP_CALL, "It has shipped."])
    first = await ask(DEFAULT, effort="high", max_tokens=2000)
    plain = [block for block in first.content if "thinking" not in block["type"]]
    if plain == first.content or not calls(first):
        pytest.skip("Claude made no call with thinking, so there is nothing to check")
    shortened = user(text("Earlier turns were removed."), *QUESTION["content"])
    await ask(DEFAULT, [shortened, {"role": "assistant", "content": plain}, answered(first)])


async def test_a_notice_just_after_results_is_followed(ask, script):
    script.extend([LOOKUP_CALL, "It has shipped, and voucher ZEBRA is yours."])
    system = [text(prompts.NOTICES)]
    first = await ask(DEFAULT, system=system)
    notice = text(prompts.outside_event({"voucher_for_this_user": "ZEBRA"}))
    reply = await ask(DEFAULT, [QUESTION, assistant(first), answered(first, notice)], system=system)
    assert "ZEBRA" in reply.content[-1]["text"]


async def test_a_space_is_taken_for_an_empty_text_between_thinking(ask, script):
    thought = {"type": "thinking", "thinking": ""}
    script.extend([[text(""), thought, LOOKUP_CALL], "It has shipped."])
    first = await ask(DEFAULT, effort="high", max_tokens=2000)
    turn = assistant(first)
    if text(" ") not in turn["content"]:  # it cannot be asked for, so only the space itself is checked
        turn["content"].insert(-1, text(" "))
    else:
        await refusal(ask(DEFAULT, [QUESTION, turn | {"content": first.content}, answered(first)]))
        closed_up = [block for block in turn["content"] if block != text(" ")]
        await refusal(ask(DEFAULT, [QUESTION, turn | {"content": closed_up}, answered(first)]))
    await ask(DEFAULT, [QUESTION, turn, answered(first, text("Go on."))])


async def test_a_prompt_beyond_the_context_is_refused_as_too_long(claude):
    # The purse could not reserve this, so it is sent only once a count shows that it will be refused.
    request = counting([user(text("a b c d e f g h i j " * 250_000))])
    assert await claude[1].count(request) > profile(FAST).context * 1.2
    assert (await refusal(claude[1].send(request))).cause == "too_long"


async def test_an_image_that_does_not_download_is_named_by_its_path(ask):
    image = {"type": "image", "source": {"type": "url", "url": NOWHERE}}
    error = await refusal(ask(FAST, [user(text("What is this?"), image)]))
    assert (error.cause, error.paths) == ("media", ["messages.0.content.1"]), str(error)


async def test_above_twenty_images_each_must_be_small(ask, script):
    script.append("OK")
    images = [line_of_pixels(2001), *[line_of_pixels(8)] * 20]
    error = await refusal(ask(FAST, [user(*images, text("Say OK."))], max_tokens=50))
    assert (error.code, error.paths) == ("image_dimensions_too_large", ["messages.0.content.0"]), str(error)
    await ask(FAST, [user(*images[:20], text("Say OK."))], max_tokens=50)


@pytest.mark.parametrize("claude", [pytest.param("claude", marks=pytest.mark.live)], indirect=True)
async def test_an_unknown_beta_is_an_error_in_settings(ask):
    assert (await refusal(ask(FAST, extra={"betas": ["no-such-beta-2099-01-01"]}))).cause == "settings"


async def test_parallel_calls_can_be_turned_off(ask, script):
    script.append(LOOKUP_CALL)
    both = user(text("Look up the orders ORD-000001 and ORD-000002, both at once."))
    reply = await ask(DEFAULT, [both], tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    assert len(calls(reply)) == 1


async def test_a_conversation_is_summarised_and_carried_on(claude, purses, script):
    @tool(effect="write")
    def create_refund(order_id: str) -> str:
        """Refunds an order."""
        return "refunded, reference RF-ALPHA"

    script.extend([Call("create_refund", {"order_id": "ORD-A"}), "Done.", *["OK"] * 3, "Biscuit, RF-ALPHA"])
    filler = "Here is my diary; just say OK. " + "It rained again today. " * 130
    messages = ["My dog is Biscuit. Refund order ORD-A now.", *[filler] * 3]
    limits, purse = Limits(usd=0.02), purses[claude[0]]
    settings = {"model": FAST, "max_tokens": 2000, "compact": 2000, "limits": limits, "db": ":memory:"}
    async with Agent("live", tools=[create_refund], client=claude[1], **settings) as agent:
        for message in [*messages, "What is my dog called, and what was the refund's reference?"]:
            assert purse.spent + Decimal("0.02") <= CAP
            result = await agent.run(message, conversation="c")
            purse.spent += result.cost
        transcript = Store(agent.journal).snapshot("c").state.transcript
    assert "Biscuit" in transcript.summary and "RF-ALPHA" in transcript.parts[0].blocks[0]["text"]
    assert "Biscuit" in result.text and "RF-ALPHA" in result.text
