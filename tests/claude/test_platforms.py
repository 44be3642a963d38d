"""Clients that the caller gives: on any event loop, and for any platform."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.claude.test_client import aws_frame
from toolrail import Agent, Limits, SetupError
from toolrail.claude.profiles import canonical
from toolrail.driver import telemetry
from toolrail.testing import FakeClaude


def test_a_given_client_serves_one_event_loop_after_another_and_several_at_once(sqlite_db):
    fake, hooked = FakeClaude(lambda _: "Hello."), []

    async def hook(request):
        hooked.append(request.url.path)

    with fake.serve() as url:
        http = anthropic.DefaultAsyncHttpxClient(event_hooks={"request": [hook]})
        client = anthropic.AsyncAnthropic(api_key="fake", base_url=url, http_client=http)
        agent = Agent("support", client=client, db=sqlite_db)
        done = [asyncio.run(agent.run("Hi")) for _ in range(4)]
        done += [agent.run_sync("Hi"), asyncio.run(agent.replace().run("Hi"))]
        with ThreadPoolExecutor(3) as threads:
            done += threads.map(lambda _: asyncio.run(agent.run("Hi")), range(6))
    assert len(fake.requests) == len(hooked) == 12
    assert max(result.cost for result in done) < Decimal("0.005")


def test_a_given_clients_own_transport_holds_on_every_loop(sqlite_db):
    option = (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    fake, kept_alive = FakeClaude(lambda _: "Hello."), []

    async def hook(response):
        kept_alive.append(
            response.extensions["network_stream"].get_extra_info("socket").getsockopt(*option[:2])
        )

    with fake.serve() as url:
        mounts = {"http://": httpx2.AsyncHTTPTransport(socket_options=[option])}
        http = httpx2.AsyncClient(mounts=mounts, event_hooks={"response": [hook]})
        client = anthropic.AsyncAnthropic(api_key="fake", base_url=url, http_client=http)
        agent = Agent("support", client=client, db=sqlite_db)
        assert [asyncio.run(agent.run("Hi")).text for _ in range(3)] == ["Hello."] * 3
    assert (len(fake.requests), kept_alive) == (3, [1] * 3)


def test_a_pool_that_is_built_in_another_way_is_refused_before_a_second_loop_sends(sqlite_db):
    fake, transport = FakeClaude(lambda _: "Hello."), httpx2.AsyncHTTPTransport()
    with fake.serve() as url:
        http = httpx2.AsyncClient(transport=transport)
        client = anthropic.AsyncAnthropic(api_key="fake", base_url=url, http_client=http)
        agent = Agent("support", client=client, db=sqlite_db)
        asyncio.run(agent.run("Hi"))
        del transport._pool._connections  # as if a release had renamed it
        with pytest.raises(SetupError, match="between event loops with this version of httpcore2"):
            asyncio.run(agent.run("Hi"))
    assert len(fake.requests) == 1


async def test_a_regional_vertex_endpoint_costs_a_tenth_more(wire):
    wire.answer(wire.start(), *wire.text(0, "Hi"), *wire.end(output_tokens=1000))
    costs = []
    for region in ("global", "europe-west1"):
        where = {"region": region, "project_id": "p", "base_url": wire.url}
        async with (
            anthropic.AsyncAnthropicVertex(access_token="test", **where) as sdk,
            Agent("support", client=sdk, db=":memory:") as agent,
        ):
            costs.append((await agent.run("Hi")).cost)
    assert costs[1] == costs[0] * Decimal("1.1") > 0


async def test_a_span_on_bedrock_names_its_provider(wire, monkeypatch):
    pytest.importorskip("botocore")
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "_tracer", provider.get_tracer("toolrail"))
    wire.answer(*map(aws_frame, wire.hello()), headers={"content-type": "application/vnd.amazon.eventstream"})
    async with (
        anthropic.AsyncAnthropicBedrock(api_key="test", aws_region="us-east-1", base_url=wire.url) as sdk,
        Agent("support", client=sdk, db=":memory:") as agent,
    ):
        await agent.run("Hi")
    chat, _ = (span.attributes for span in exporter.get_finished_spans())
    assert (chat["gen_ai.provider.name"], chat["gen_ai.request.stream"]) == ("aws.bedrock", True)
    usage = {name.removeprefix("gen_ai.usage.") for name in chat if ".usage." in name}
    assert usage == {"input_tokens", "output_tokens", "cache_read.input_tokens", "cache_write.input_tokens"}


@pytest.mark.parametrize(
    "model",
    [
        "anthropic/claude-sonnet-4.6",
        "openrouter/anthropic/claude-sonnet-4.6:beta",
        "anthropic/claude-4.6-sonnet",
        "bedrock/us.anthropic.claude-sonnet-4-6-v1:0",
        "databricks-claude-sonnet-4-6",
        "anthropic:claude-sonnet-4-6-latest",
        "Claude-Sonnet-4.6",
        "claude-sonnet-4-6[1m]",
    ],
)
def test_a_gateways_spelling_of_a_model_is_recognised(model):
    assert canonical(model) == "claude-sonnet-4-6"


@pytest.mark.parametrize(
    ("fallbacks", "named"), [("default", "fallbacks='default'"), ([{"model": "other"}], "price of 'other'")]
)
def test_a_cap_names_the_fallback_that_it_cannot_price(fallbacks, named):
    with pytest.raises(SetupError, match=named):
        Agent("support", request={"fallbacks": fallbacks}, limits=Limits(usd=1))
