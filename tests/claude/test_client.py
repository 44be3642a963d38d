import asyncio
import base64
import json
import os
import socket
import struct
import subprocess
import sys
import zlib

import anthropic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from toolrail import SetupError
from toolrail.claude import Claude, RequestFailed, client

HELLO = [{"type": "text", "text": "Hello"}]


@pytest.fixture
def environment(wire, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", wire.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
    wire.answer(*wire.hello())


async def failure(sending):
    with pytest.raises(RequestFailed) as caught:
        await sending
    return caught.value


def test_nothing_heavy_is_imported_before_it_is_needed():
    code = (
        "import sys, toolrail.claude as c; c.Claude(None); assert c.Prices(None).known('claude-sonnet-5-6');"
        "assert not {'anthropic', 'genai_prices', 'httpx2'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_sync_client_is_refused(wire):
    with (
        anthropic.Anthropic(api_key="test", base_url=wire.url) as sync,
        pytest.raises(SetupError, match="async"),
    ):
        Claude(sync)


async def test_fields_that_are_not_body_travel_outside_it(wire, send, ask):
    wire.answer(*wire.hello())
    await send(betas=["a", "b"], extra_headers={"x-team": "c"}, extra_query={"q": "1"}, workspace_id="w")
    [sent] = wire.requests
    assert (sent.path, sent.body) == ("/v1/messages?q=1", ask | {"stream": True})
    names = ("anthropic-beta", "x-team", "anthropic-workspace-id", "content-type")
    assert [sent.headers[name] for name in names] == ["a,b", "c", "w", "application/json"]


async def test_a_missing_key_is_a_setup_error_until_it_is_set(environment, wire, ask, monkeypatch):
    claude = Claude(None)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(SetupError, match="Set ANTHROPIC_API_KEY"):
        await claude.send(ask)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    assert (await claude.send(ask)).content == HELLO
    await claude.aclose()


async def test_each_event_loop_gets_one_connection(environment, wire, ask):
    claude = Claude(None)
    for _ in range(2):
        await claude.send(ask)
        await asyncio.to_thread(asyncio.run, claude.send(ask))
    assert (len(wire.requests), wire.connections) == (4, 3)
    await claude.aclose()
    assert (await claude.send(ask)).content == HELLO
    assert wire.connections == 4
    await claude.aclose()


async def test_a_given_client_is_left_as_it_was(wire, ask):
    wire.fail(529, "overloaded_error", "Overloaded")
    async with anthropic.AsyncAnthropic(api_key="test", base_url=wire.url, max_retries=5) as sdk:
        claude = Claude(sdk)
        await failure(claude.send(ask))
        await claude.aclose()
        assert (len(wire.requests), sdk.max_retries, sdk.is_closed()) == (1, 5, False)


async def test_middleware_sees_the_body(wire, ask):
    seen = []

    async def watch(request, call_next):
        seen.append(request.options.json_data["model"])
        return await call_next(request)

    wire.answer(*wire.hello())
    async with anthropic.AsyncAnthropic(api_key="test", base_url=wire.url, middleware=[watch]) as sdk:
        assert (await Claude(sdk).send(ask)).content == HELLO
    assert seen == [ask["model"]]


async def test_vertex(wire, ask):
    wire.answer(*wire.hello())
    where = {"region": "global", "project_id": "p", "base_url": wire.url}
    async with anthropic.AsyncAnthropicVertex(access_token="test", **where) as sdk:
        assert (await Claude(sdk).send(ask)).content == HELLO
    assert wire.requests[0].path.endswith("/models/claude-sonnet-5-6:streamRawPredict")


def aws_frame(event):
    pairs = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in pairs.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


async def test_bedrock(wire, ask):
    pytest.importorskip("botocore")
    wire.answer(*map(aws_frame, wire.hello()), headers={"content-type": "application/vnd.amazon.eventstream"})
    async with anthropic.AsyncAnthropicBedrock(
        api_key="test", aws_region="us-east-1", base_url=wire.url
    ) as sdk:
        assert (await Claude(sdk).send(ask | {"betas": ["a"]})).content == HELLO
    [sent] = wire.requests
    assert sent.path == "/model/claude-sonnet-5-6/invoke-with-response-stream"
    assert sent.body["anthropic_beta"] == ["a"]


async def test_the_sdk_traces_no_content(wire, ask):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    wire.answer(*wire.hello())
    tracing = {"tracer_provider": provider}
    async with anthropic.AsyncAnthropic(api_key="test", base_url=wire.url, open_telemetry=tracing) as sdk:
        with provider.get_tracer("test").start_as_current_span("ours"):
            await Claude(sdk).send(ask)
    assert [span.name for span in exporter.get_finished_spans()] == ["ours"]


@pytest.mark.parametrize(
    ("status", "said", "code", "words", "flags"),
    [
        (401, "API key is invalid.", None, "ANTHROPIC_API_KEY", ""),
        (404, "model: x", None, "'claude-sonnet-5-6' was not found", ""),
        (400, "prompt is too long: 2 tokens > 1 maximum", None, "start a new conversation", "refused"),
        (413, "Too big", None, "too large", "refused"),
        (400, "messages.0.content.0.spend_limit: {Extra} inputs", None, "{Extra}", "refused"),
        (400, "Your credit balance is too low to access the API.", None, "out of credit", ""),
        (400, "You have reached your specified API usage limits.", None, "spend limit", ""),
        (400, "On hold", "organization_on_hold", "administrator", ""),
        (402, "Pay", None, "billing", ""),
        (429, "No", "enforced_spend_limit_reached", "spend limit", ""),
        (429, "Slow down", None, "rate limit", "retryable"),
        (500, "Oops\x1b[2J" + "x" * 9000, None, "status 500", "retryable"),
        (529, "Overloaded", None, "overloaded", "retryable"),
        (400, "The block is bound to a different conversation", None, "refused", "refused stale_thinking"),
        (
            400,
            "messages.1: Invalid `signature` in `thinking` block",
            None,
            "refused",
            "refused stale_thinking",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_http_errors_are_plain_and_classified(wire, send, status, said, code, words, flags):
    wire.fail(status, "error", said, code)
    error = await failure(send())
    assert words in str(error)
    assert str(error).isprintable()
    assert len(str(error)) < 600
    assert [
        f for f in ("retryable", "lost", "refused", "stale_thinking") if getattr(error, f)
    ] == flags.split()
    assert (error.status, error.request_id) == (status, "req_1")


@pytest.mark.parametrize(
    ("headers", "retryable", "wait"),
    [
        ({"retry-after": "7"}, True, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, True, 0.25),
        ({"retry-after": "nan"}, True, None),
        ({"x-should-retry": "false"}, False, None),
    ],
)
async def test_the_servers_advice_on_retrying_is_passed_on(wire, send, headers, retryable, wait):
    wire.fail(429, "rate_limit_error", "Slow down", headers=headers)
    error = await failure(send())
    assert (error.retryable, error.retry_after) == (retryable, wait)


@pytest.mark.parametrize(("status", "retryable"), [(200, False), (502, True)])
async def test_a_web_page_is_not_dumped(wire, send, status, retryable):
    wire.answer(b"<html>Welcome</html>", status=status, headers={"content-type": "text/html"})
    error = await failure(send())
    assert "html" not in str(error)
    assert error.retryable == retryable


@pytest.mark.parametrize("silence", [None, 60.0])
async def test_a_request_without_an_answer_is_lost(wire, send, monkeypatch, silence):
    monkeypatch.setattr(client, "IDLE_TIMEOUT", 0.3)
    wire.answer(silence, status=None)
    error = await failure(send())
    assert (error.retryable, error.lost) == (True, True)


async def test_a_failed_connect_is_not_lost_and_shows_no_password(ask):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        async with anthropic.AsyncAnthropic(api_key="test", base_url=f"http://me:secret@{address}") as sdk:
            error = await failure(Claude(sdk).send(ask))
    assert f"Could not connect to http://{address}." in str(error)
    assert (error.retryable, error.lost) == (True, False)


async def test_a_base_url_without_a_scheme_is_named(environment, wire, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", wire.url.removeprefix("http://"))
    error = await failure(Claude(None).send(ask))
    assert "must start with" in str(error)
    assert (error.retryable, error.lost) == (False, False)


async def test_a_key_that_cannot_be_a_header_is_not_shown(environment, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret\nsecret")
    error = await failure(Claude(None).send(ask))
    assert "secret" not in str(error)
    assert (error.retryable, error.lost) == (False, False)


async def test_text_that_cannot_be_encoded_is_refused_unsent(wire, send):
    error = await failure(send(system="\ud83d"))
    assert (error.refused, error.lost, wire.requests) == (True, False, [])
