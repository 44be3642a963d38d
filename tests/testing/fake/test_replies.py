"""What a script produces, the same in process and over a socket."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest

from toolrail.testing import Call, FakeClaude, Fault, Reply

ASK = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [{"role": "user", "content": "12345678"}]}
WORDS = Reply("Your order", chunk=2)


@pytest.fixture(params=["in process", "loopback"])
def connect(request):
    def connect(fake):
        if request.param == "in process":
            return fake.client(max_retries=0)
        server = fake.serve()
        url = server.__enter__()
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        return anthropic.AsyncAnthropic(base_url=url, api_key="fake", max_retries=0)

    return connect


async def listen(client, seen):
    async with await client.messages.create(**ASK, stream=True) as stream:
        async for event in stream:
            seen.append(event)
    return seen


def deltas(seen, field="text"):
    return [getattr(event.delta, field) for event in seen if event.type == "content_block_delta"]


async def test_steps_are_used_in_order(connect):
    async def echo(request):
        return request["messages"][0]["content"]

    fake = FakeClaude(["Hello", ["Looking", Call("find", {"id": 7}, id="c1")], echo, []])
    client = connect(fake)
    replies = [(await client.messages.create(**ASK)).to_dict() for _ in range(4)]
    call = {"type": "tool_use", "id": "c1", "name": "find", "input": {"id": 7}}
    assert [(reply["stop_reason"], reply["content"]) for reply in replies] == [
        ("end_turn", [{"type": "text", "text": "Hello"}]),
        ("tool_use", [{"type": "text", "text": "Looking"}, call]),
        ("end_turn", [{"type": "text", "text": "12345678"}]),
        ("end_turn", []),
    ]
    assert fake.requests == [ASK] * 4
    assert fake.usages == [reply["usage"] for reply in replies]


async def test_a_stream_adds_up_to_the_same_message(connect):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "größe"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    step = Reply(
        [search, found, "Grüße 👋", Call("a", id="c1"), Call("b", {"x": [1]}, id="c2")],
        thinking="Hm",
        chunk=3,
    )
    client = connect(FakeClaude([step, step]))
    whole = await client.messages.create(**ASK)
    async with client.messages.stream(**ASK) as stream:
        streamed = await stream.get_final_message()
    assert streamed.to_dict()["content"] == whole.to_dict()["content"]
    assert (streamed.stop_reason, streamed.usage) == (whole.stop_reason, whole.usage)
    assert whole._request_id.startswith("req_")
    assert whole._request_id != stream.request_id


async def test_raw_arguments_are_streamed_as_written(connect):
    step = Reply(Call("pay", raw='{"order":"A","amount":12'), stop_reason="max_tokens")
    client = connect(FakeClaude([step, step]))
    assert "".join(deltas(await listen(client, []), "partial_json")) == '{"order":"A","amount":12'
    assert (await client.messages.create(**ASK)).content[0].input == {"order": "A", "amount": 12}


async def test_any_stop_reason_and_its_details_arrive(connect):
    details = {"type": "refusal", "category": "cyber"}
    seen = await listen(connect(FakeClaude([Reply([], stop_reason="novel", stop_details=details)])), [])
    assert (seen[-2].delta.stop_reason, seen[-2].delta.stop_details.category) == ("novel", "cyber")


async def test_output_tokens_stay_within_max_tokens_unless_given():
    given = {"output_tokens": 500, "cache_creation_input_tokens": 30}
    fake = FakeClaude(["word" * 1000, Reply("hi", usage=given)])
    capped, overridden = [(await fake.client().messages.create(**ASK)).usage for _ in range(2)]
    assert (capped.input_tokens, capped.output_tokens) == (2, 100)
    assert (overridden.input_tokens, overridden.output_tokens) == (2, 500)
    assert overridden.cache_creation.ephemeral_5m_input_tokens == 30


async def test_counting_tokens_uses_no_step(connect):
    fake = FakeClaude([])
    count = await connect(fake).messages.count_tokens(model=ASK["model"], messages=ASK["messages"])
    assert (count.input_tokens, fake.requests) == (2, [])


async def test_a_status_fault_carries_its_code_and_headers(connect):
    limit = Fault.status(429, code="enforced_spend_limit_reached", headers={"Retry-After": "7"})
    client = connect(FakeClaude([limit, Fault.status(529)]))
    with pytest.raises(anthropic.RateLimitError) as error:
        await client.messages.create(**ASK)
    assert error.value.error_code == "enforced_spend_limit_reached"
    assert error.value.response.headers["retry-after"] == "7"
    with pytest.raises(anthropic.APIStatusError) as error:
        await listen(client, [])
    assert (error.value.status_code, error.value.type) == (529, "overloaded_error")


async def test_a_stream_error_comes_inside_a_200(connect):
    seen = []
    with pytest.raises(anthropic.APIStatusError) as error:
        await listen(connect(FakeClaude([Fault.stream_error(WORDS, after=2)])), seen)
    assert (error.value.status_code, error.value.type) == (200, "overloaded_error")
    assert deltas(seen) == ["Yo", "ur"]


@pytest.mark.parametrize(("after", "text"), [(0, ""), (3, "Your o"), (99, "Your order")])
async def test_a_cut_stream_ends_with_no_stop_reason(connect, after, text):
    seen = await listen(connect(FakeClaude([Fault.cut(WORDS, after=after)])), [])
    assert "".join(deltas(seen)) == text
    assert not {"message_delta", "message_stop"} & {event.type for event in seen}


@pytest.mark.parametrize(("fault", "text"), [(Fault.disconnect(), []), (Fault.disconnect(WORDS), ["Yo"])])
async def test_a_broken_connection_is_a_connection_error(connect, fault, text):
    client, seen = connect(FakeClaude([fault, fault, "back"])), []
    with pytest.raises(anthropic.APIConnectionError):
        await listen(client, seen)
    assert deltas(seen) == text
    with pytest.raises(anthropic.APIConnectionError):
        await client.messages.create(**ASK)
    assert deltas(await listen(client, [])) == ["back"]


async def test_a_stalled_stream_sends_only_pings(connect):
    client, names = connect(FakeClaude([Fault.stall(WORDS)])), []
    async with client.messages.with_streaming_response.create(**ASK, stream=True) as response:
        async for line in response.iter_lines():
            names += line.split()[1:] if line.startswith("event:") else []
            if len(names) == 5:
                break
    assert names == ["message_start", "content_block_start", "content_block_delta", "ping", "ping"]


@pytest.mark.parametrize("step", [Reply("late", delay=600), Fault.stall("never")])
async def test_the_clients_timeout_applies(connect, step):
    with pytest.raises(anthropic.APITimeoutError):
        await connect(FakeClaude([step])).messages.create(**ASK, timeout=0.05)


@pytest.mark.parametrize(
    ("script", "reason"),
    [([], "no step left"), ([lambda request: 1 / 0], "ZeroDivisionError"), ([7], "not content")],
)
async def test_a_faulty_script_is_explained_and_not_retried(script, reason):
    fake = FakeClaude(script)
    with pytest.raises(anthropic.BadRequestError, match=reason):
        await fake.client().messages.create(**ASK)
    assert len(fake.refused) == 1


def test_a_lone_step_is_not_a_script():
    with pytest.raises(TypeError, match=r"FakeClaude\(\['hi'\]\)"):
        FakeClaude("hi")


async def test_without_record_nothing_is_kept():
    fake = FakeClaude(["ok"], record=False)
    assert (await fake.client().messages.create(**ASK)).content[0].text == "ok"
    assert (fake.requests, fake.usages) == ([], [])


def test_one_client_serves_many_threads_and_loops():
    client = FakeClaude([str(i) for i in range(20)]).client()
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda _: asyncio.run(client.messages.create(**ASK)), range(20))
    assert sorted(int(reply.content[0].text) for reply in replies) == list(range(20))


def test_the_server_keeps_a_connection_through_bad_requests():
    with FakeClaude(["ok"]).serve() as url, httpx2.Client(base_url=url, trust_env=False) as http:
        sent = [
            ("/v1/messages", "{"),
            ("/v1/messages", "[]"),
            ("/v1/x", "{}"),
            ("/v1/messages", json.dumps(ASK)),
        ]
        responses = [http.post(path, content=body) for path, body in sent]
    assert [response.status_code for response in responses] == [400, 400, 404, 200]
    assert len({id(response.extensions["network_stream"]) for response in responses}) == 1


async def test_the_server_holds_many_requests_at_once():
    everyone = asyncio.Barrier(200)

    async def when_all_have_asked(request):
        await everyone.wait()
        return "ok"

    with FakeClaude(when_all_have_asked).serve() as url:
        async with anthropic.AsyncAnthropic(base_url=url, api_key="fake", max_retries=0) as client:
            streams = await asyncio.gather(*(listen(client, []) for _ in range(200)))
    assert [deltas(seen) for seen in streams] == [["ok"]] * 200


def test_importing_it_loads_neither_the_sdk_nor_our_client():
    program = "import sys, toolrail.testing.fake; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"anthropic", "toolrail.claude"} & set(loaded)
