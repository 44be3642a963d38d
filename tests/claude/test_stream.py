import asyncio
import json

import pytest

from toolrail import Usage
from toolrail.claude import RequestFailed, client, storable

PING = {"type": "ping"}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "sig"}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": {}}


def text(words):
    return {"type": "text", "text": words}


async def failure(sending):
    with pytest.raises(RequestFailed) as caught:
        await sending
    return caught.value


async def test_a_reply_is_shown_as_it_arrives_and_returned_whole(wire, send):
    call = wire.call(1, "", '{"zone":1,', '"id":2}')
    wire.answer(wire.start(), *wire.text(0, "One ", "moment"), PING, *call, *wire.end("tool_use"))
    seen = []
    reply = await send(lambda *delta: seen.append(delta))
    assert seen == [
        ("text", "One ", None),
        ("text", "moment", None),
        ("block_end", "", None),
        ("arguments", '{"zone":1,', "refund"),
        ("arguments", '"id":2}', "refund"),
        ("block_end", "", None),
    ]
    assert json.dumps(reply.content) == json.dumps(
        [text("One moment"), CALL | {"input": {"zone": 1, "id": 2}}]
    )
    assert (reply.id, reply.request_id, reply.stop_reason) == ("msg_1", "req_1", "tool_use")
    assert not reply.malformed


async def test_thinking_and_unknown_blocks_come_back_unchanged(wire, send):
    blank, sign = THOUGHT | {"signature": ""}, {"type": "signature_delta", "signature": "sig"}
    redacted, novel = {"type": "redacted_thinking", "data": "x"}, {"type": "novel", "deep": {"a": None}}
    wire.answer(
        wire.start(),
        *wire.block(0, blank, sign),
        *wire.block(1, redacted),
        *wire.block(2, blank, {"type": "thinking_delta", "thinking": "erika@example.org"}, sign),
        {"type": "novel_event"},
        *wire.block(3, novel),
        *wire.end("novel_reason"),
    )
    reply = await send()
    assert storable(reply.content) == [THOUGHT, redacted, THOUGHT | {"thinking": "erika@example.org"}, novel]
    assert reply.stop_reason == "novel_reason"


async def test_response_only_fields_are_left_out(wire, send):
    cited = {"type": "char_location", "cited_text": "a", "document_title": None}
    citation = {"type": "citations_delta", "citation": cited | {"file_id": "file_1"}}
    wire.answer(
        wire.start(),
        *wire.block(0, text("a") | {"citations": None}, citation),
        *wire.call(1, caller=None, toolset_name=None),
        *wire.call(2, caller={"type": "direct"}),
        *wire.end("tool_use"),
    )
    assert (await send()).content == [
        text("a") | {"citations": [cited]},
        CALL,
        CALL | {"id": "toolu_2", "caller": {"type": "direct"}},
    ]


async def test_usage_is_a_running_total(wire, send):
    early = wire.end(None, output_tokens=12)[0]
    wire.answer(wire.start(input_tokens=40), early, *wire.end(output_tokens=30, input_tokens=None))
    assert (await send()).usage == Usage(input_tokens=40, output_tokens=30)


@pytest.mark.parametrize(
    "arguments",
    [
        '{"order":"A","amount":12',
        '{"amount":NaN}',
        '{"amount":1e999}',
        '{"a":{"amount":1,"amount":900}}',
        "[1]",
        "null",
        "{} {}",
        pytest.param('{"a":' + "9" * 5000 + "}", id="huge number"),
        pytest.param('{"a":' * 65 + "1" + "}" * 65, id="deep"),
        pytest.param('{"a":' + "[" * 100_000, id="very deep"),
    ],
)
async def test_input_that_is_not_one_strict_object_is_flagged(wire, send, arguments):
    wire.answer(wire.start(), *wire.call(0, '{"a":1}'), *wire.call(1, arguments), *wire.end("tool_use"))
    reply = await send()
    assert reply.malformed == {"toolu_1"}
    assert [block["input"] for block in reply.content] == [{"a": 1}, {}]


@pytest.mark.parametrize("closing", [[], [{"type": "content_block_stop", "index": 1, "incomplete": True}]])
async def test_a_call_that_never_closed_is_flagged_even_if_it_parses(wire, send, closing):
    wire.answer(wire.start(), *wire.call(1, '{"a":1}')[:-1], *closing, *wire.end("max_tokens"))
    reply = await send()
    assert (reply.content, reply.malformed) == ([CALL], {"toolu_1"})


async def test_the_deepest_accepted_input_can_be_sent_back(wire, send):
    deep = '{"a":' * 64 + "1" + "}" * 64
    wire.answer(wire.start(), *wire.call(0, deep), *wire.end("tool_use"))
    await send(messages=[{"role": "assistant", "content": (await send()).content}])
    assert wire.requests[1].body["messages"][0]["content"][0]["input"] == json.loads(deep)


async def test_split_surrogates_are_joined_and_lone_ones_replaced(wire, send):
    call = wire.call(1, '{"a":"\\ud83d"}')
    wire.answer(wire.start(), *wire.text(0, "\ufeff\ud83d", "\ude00 \udc00"), *call, *wire.end())
    reply = await send(lambda kind, piece, tool: piece.encode())
    assert reply.content == [text("\ufeff😀 \ufffd"), CALL | {"input": {"a": "\ufffd"}}]


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ([], "ended before"),
        ([{"type": "message_stop"}], "ended before"),
        ([{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}], "ended before"),
        ([None], "lost connection"),
        ([b"event: content_block_delta\ndata: {oops\n\n"], "could not be read"),
        ([{"type": "content_block_delta", "index": 7, "delta": {}}], "could not be read"),
        ([{"type": "message_start", "message": {"id": "msg_2"}}], "could not be read"),
        ([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}], "overloaded"),
        ([{"type": "error", "error": {"type": "novel_error", "message": "Hm"}}], "status 500"),
        ([PING, 0.02] * 500, "stalled"),
    ],
)
async def test_a_broken_stream_is_lost_and_may_be_retried(wire, send, monkeypatch, ending, words):
    if words == "stalled":
        monkeypatch.setattr(client, "IDLE_TIMEOUT", 0.5)
    wire.answer(wire.start(), *wire.call(0, '{"amount":1')[:-1], *ending)
    error = await failure(send())
    assert words in str(error)
    assert (error.retryable, error.lost, error.refused, error.request_id) == (True, True, False, "req_1")
    assert len(wire.requests) == 1


async def test_an_error_event_before_the_message_is_not_lost(wire, send):
    wire.answer({"type": "error", "error": {"type": "invalid_request_error", "message": "No"}})
    error = await failure(send())
    assert (error.status, error.retryable, error.lost, error.refused) == (400, False, False, True)


async def test_progress_and_hidden_thinking_outlast_the_idle_timeout(wire, send, monkeypatch):
    monkeypatch.setattr(client, "IDLE_TIMEOUT", 0.6)
    begin, close = wire.block(0, THOUGHT)
    slowly = [part for event in wire.text(1, *"abcdef") for part in (event, 0.1)]
    wire.answer(wire.start(), begin, 0.8, close, *slowly, *wire.end())
    assert (await send()).content == [THOUGHT, text("abcdef")]


@pytest.mark.parametrize("after", [None, 60.0])
async def test_a_complete_reply_survives_what_follows_it(wire, send, after):
    wire.answer(*wire.hello(), after)
    assert (await send()).content == [text("Hello")]


@pytest.mark.parametrize("kind", [ValueError, TimeoutError])
async def test_the_callbacks_own_exception_is_not_blamed_on_the_api(wire, send, kind):
    def on_delta(*_):
        raise kind("mine")

    wire.answer(*wire.hello())
    with pytest.raises(kind, match="mine"):
        await send(on_delta)


async def test_cancelling_leaves_the_client_usable(wire, send):
    wire.answer(wire.start(), *wire.text(0, "a"), 60.0)
    begun = asyncio.Event()
    task = asyncio.ensure_future(send(lambda *_: begun.set()))
    await begun.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wire.answer(*wire.hello())
    assert (await send()).content == [text("Hello")]


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ([text(""), THOUGHT, text(" "), CALL], [THOUGHT, text(" "), CALL]),
        ([text("a"), THOUGHT, text(""), {"type": "redacted_thinking", "data": "x"}], [text("a")]),
        ([THOUGHT, text("\n")], []),
        ([{"type": "fallback"}], []),
        ([], []),
    ],
)
def test_only_what_the_api_takes_back_is_storable(content, kept):
    assert storable(content) == kept


def test_a_fallback_voids_earlier_thinking_and_open_calls():
    searched = [
        {"type": "server_tool_use", "id": "s1"},
        {"type": "web_search_tool_result", "tool_use_id": "s1"},
    ]
    after = [{"type": "fallback"}, THOUGHT, CALL | {"id": "toolu_2"}]
    before = [THOUGHT, text("a"), *searched, {"type": "server_tool_use", "id": "s2"}, CALL]
    assert storable(before + after) == [text("a"), *searched, *after]


@pytest.mark.parametrize("kind", ["text", "call"])
async def test_an_incomplete_block_gives_its_place_to_a_fallback(wire, send, kind):
    cut = wire.text(1, "First you") if kind == "text" else wire.call(1, '{"a":')
    cut[-1]["incomplete"] = True
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    blocks = [*wire.text(0, "So."), *cut, *wire.block(1, fallback), *wire.text(2, "Hello")]
    wire.answer(wire.start(), *blocks, *wire.end())
    deltas = []
    reply = await send(lambda *delta: deltas.append(delta))
    assert reply.content == [{"type": "text", "text": "So."}, fallback, {"type": "text", "text": "Hello"}]
    assert ("restart", "So.", None) in deltas and not reply.malformed


async def test_a_stream_of_data_lines_only_is_named_and_not_tried_again(wire, send):
    wire.answer(*(f"data: {json.dumps(event)}\n\n".encode() for event in wire.hello()))
    with pytest.raises(RequestFailed, match="no `event:` lines") as caught:
        await send()
    assert (caught.value.cause, caught.value.retryable, caught.value.lost) == ("gateway", False, True)


@pytest.mark.parametrize(("usage", "has_usage"), [({"output_tokens": 5}, True), ({}, False)])
async def test_a_stream_without_its_final_usage_says_so(wire, send, usage, has_usage):
    wire.answer(wire.start(), *wire.text(0, "Hi"), *wire.end(**usage))
    assert (await send()).has_usage == has_usage
