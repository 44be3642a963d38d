"""Recorded traffic, served again through the real SDK."""

import json

import httpx2
import pytest
from anthropic import AsyncAnthropic

from toolrail.claude import REQUEST_OVERHEAD, RequestFailed, input_bound
from toolrail.claude.usage import usage_from_api


@pytest.fixture(scope="module")
def recordings(corpus):
    return corpus("wire/exchanges.jsonl") + corpus("wire/responses_only.jsonl")


def accepted(recordings):
    return [row for row in recordings if row.get("status", 200) == 200]


def events_of(row):
    return row.get("events") or [
        json.loads(line[5:]) for line in row["sse"].split("\n") if line[:5] == "data:"
    ]


def as_stream(wire, message):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            text = [{"type": "text_delta", "text": part} for part in (block["text"][:9], block["text"][9:])]
            cited = [{"type": "citations_delta", "citation": one} for one in block.get("citations") or []]
            yield from wire.block(index, {"type": "text", "text": ""}, *cited, *text)
        elif "input" in block:
            whole = json.dumps(block["input"])
            parts = [{"type": "input_json_delta", "partial_json": part} for part in (whole[:5], whole[5:])]
            yield from wire.block(index, block | {"input": {}}, *parts)
        else:
            yield from wire.block(index, block)
    yield from wire.end(message["stop_reason"], **message["usage"])


def without_response_fields(content):
    blocks = [{k: v for k, v in block.items() if v is not None} for block in content]
    for block in blocks:
        if citations := block.pop("citations", None):
            block["citations"] = [{k: v for k, v in one.items() if k != "file_id"} for one in citations]
    return blocks


async def as_the_sdk_reads_it(wire, ask):
    def serve(request):
        parts = [
            p if isinstance(p, bytes) else f"event: {p['type']}\ndata: {json.dumps(p)}\n\n".encode()
            for p in wire.parts
        ]
        return httpx2.Response(200, content=b"".join(parts), headers=wire.headers)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(serve))
    async with (
        AsyncAnthropic(api_key="test", base_url=wire.url, http_client=http) as sdk,
        sdk.beta.messages.stream(**ask) as stream,
    ):
        message = (await stream.get_final_message()).to_dict(mode="json", warnings=False)
    for block in message["content"]:
        block.pop("parsed_output", None)
    return message


def assert_same(reply, message):
    assert reply.content == without_response_fields(message["content"])
    assert (reply.id, reply.model) == (message["id"], message["model"])
    assert (reply.stop_reason, reply.stop_details) == (message["stop_reason"], message.get("stop_details"))
    assert reply.container == (message.get("container") or {}).get("id")
    assert reply.usage == usage_from_api(message["usage"])
    assert reply.usage.output_tokens >= message["usage"]["output_tokens"]


async def test_every_recorded_response_is_read_without_loss(recordings, wire, send):
    messages = [row["response"] for row in accepted(recordings) if "response" in row]
    assert len(messages) == 497
    for message in messages:
        wire.answer(*as_stream(wire, message))
        reply = await send()
        assert_same(reply, message)
        assert not reply.malformed


def streams(row):
    """Some recordings hold the streams of several requests, and some lack their last line break."""
    if "sse" in row:
        return [[row["sse"].encode() + b"\n\n"]]
    ends = [i + 1 for i, event in enumerate(row["events"]) if event["type"] == "message_stop"]
    return [row["events"][start:end] for start, end in zip([0, *ends], ends, strict=False)]


async def test_every_recorded_stream_is_read_as_the_sdk_reads_it(recordings, wire, send, ask):
    read, cut = 0, []
    for row in accepted(recordings):
        if "response" in row or "spliced" in row.get("path", ""):
            continue
        for parts in streams(row):
            wire.answer(*parts)
            reply, message = await send(), await as_the_sdk_reads_it(wire, ask)
            for block in message["content"]:
                if block.get("id") in reply.malformed:
                    cut.append(reply.stop_reason)
                    block["input"] = {}  # the SDK makes a guess at it
            assert_same(reply, message)
            read += 1
    assert (read, cut) == (196, ["max_tokens"])


async def test_a_stream_spliced_from_two_messages_is_not_trusted(recordings, wire, send):
    [row] = [row for row in recordings if "spliced" in row.get("path", "")]
    wire.answer(*row["events"])
    with pytest.raises(RequestFailed, match="could not be read"):
        await send()


async def test_every_recorded_error_is_classified(recordings, wire, send):
    errors = [row for row in recordings if row.get("status", 200) != 200]
    assert len(errors) == 30
    for row in errors:
        body = json.dumps(row["response"]).encode()
        wire.answer(body, status=row["status"], headers={"content-type": "application/json"})
        with pytest.raises(RequestFailed) as caught:
            await send()
        error = caught.value
        assert (error.retryable, error.refused, error.lost) == (
            row["status"] == 429,
            row["status"] == 400,
            False,
        )
        assert row["response"]["error"]["message"][:20].rstrip(".") in str(error)


def test_the_bound_holds_for_every_recorded_prompt(recordings):
    checked = 0
    for row in accepted(recordings):
        if not (request := row.get("request")):
            continue
        message = row.get("response") or events_of(row)[0]["message"]
        usage = message["usage"]
        if any(block["type"].endswith(("_tool_use", "_tool_result")) for block in message["content"]):
            continue  # the count includes what a server tool brought in
        if "encrypted_content_REDACTED" in json.dumps(request):
            continue  # the recording has lost the text that was counted
        parts = [request.get(name) for name in ("system", "tools", "messages", "output_config")]
        assert usage_from_api(usage).prompt_tokens <= input_bound(parts) + REQUEST_OVERHEAD, row[
            "conversation"
        ]
        checked += 1
    assert checked == 586
