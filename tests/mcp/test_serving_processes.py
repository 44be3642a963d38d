"""`toolrail mcp` as a real process, with the official client on both transports."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from tests.agents import eventually
from tests.mcp.served_app import make
from toolrail import Journal, SetupError
from toolrail.journal.store import Store
from toolrail.mcp import listening
from toolrail.mcp.server import ToolServer

HERE = Path(__file__).parent
COMMAND = [sys.executable, "-m", "toolrail", "mcp", f"{HERE / 'served_app.py'}:agent", "--user", "erika"]
TOKEN = "a-token-for-these-tests"
LISTING = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}

IN_FRONT = """
import sys
from toolrail import Agent
from toolrail.mcp import MCPServer

shop = MCPServer(
    "shop", command=sys.executable, args=[{script!r}, "shop.log"], connect_timeout=120,
    options={{"search": {{"approval": True}}}},
)
agent = Agent("front", tools=[shop])
"""


async def refund_with_approval(client, folder):
    pending = (await client.call_tool("refund", {"amount": 90})).structured_content
    assert pending["status"] == "pending_approval"
    async with make(folder) as reviewer:
        await reviewer.approve(pending["approval"], by="ops")
    done = await client.call_tool("toolrail_outcome", {"id": pending["id"]})
    assert done.structured_content == {"refunded": 90}


@contextlib.contextmanager
def process(folder, *flags, **environment):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"SERVED_FOLDER": str(folder), **environment}
    with subprocess.Popen([*COMMAND, *flags], env=environment, text=True, **pipes) as running:
        try:
            yield running
        finally:
            running.kill()


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with process(folder, "--http", "--port", "0", TOOLRAIL_MCP_TOKEN=f"{TOKEN}\n") as running:
        yield running.stderr.readline().removeprefix("Serving MCP at ").strip(), folder


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_works_over_http(http, mode):
    url, folder = http
    steps = []

    async def on_progress(step, total, message):
        steps.append(step)

    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False) as web,
        Client(streamable_http_client(url, http_client=web), mode=mode) as client,
    ):
        await refund_with_approval(client, folder)
        papers = await client.call_tool("papers", progress_callback=on_progress)
    assert [part.type for part in papers.content] == ["text", "image", "resource", "resource"]
    assert steps[:2] == [1, 2]


def test_http_needs_the_token_a_local_origin_and_a_small_body(http):
    url, _ = http
    assert url.startswith("http://127.0.0.1:")
    good = {"Authorization": f"Bearer {TOKEN}", "Accept": "application/json, text/event-stream"}

    def status(headers, body=LISTING):
        return httpx2.post(url, headers=headers, json=body, timeout=60, trust_env=False).status_code

    assert status(good) == 200
    assert status({}) == 401
    for wrong in (f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer", "Bearer é".encode()):
        assert status(good | {"Authorization": wrong}) == 401
    assert status(good | {"Origin": "https://example.org"}) == 403
    assert status(good | {"Host": "example.org"}) == 421
    assert status(good, LISTING | {"params": {"cursor": "x" * listening.MAX_BODY}}) == 413


def test_a_weak_token_and_a_port_in_use_are_refused(tmp_path):
    with pytest.raises(SetupError, match="at least 16"):
        listening.http_app(ToolServer(make(tmp_path)), "secret")
    with listening.listen(0) as taken, pytest.raises(SetupError, match="Name another with --port"):
        listening.listen(taken.getsockname()[1])


@pytest.mark.parametrize("ending", ["signal", "closed pipe"])
async def test_stdout_holds_only_the_protocol_and_a_write_outlasts_the_end(tmp_path, ending):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    with process(tmp_path) as running:

        def send(method, params, **id):
            print(
                json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id}), file=running.stdin
            )
            running.stdin.flush()

        send("initialize", hello, id=1)
        assert json.loads(running.stdout.readline())["result"]["serverInfo"]["name"] == "shop"
        send("notifications/initialized", {})
        send("tools/call", {"name": "noisy"}, id=2)
        assert json.loads(running.stdout.readline())["result"]["content"][0]["text"] == "quiet"

        (tmp_path / "hold").touch()
        send("tools/call", {"name": "send_email", "arguments": {"to": "a"}}, id=3)
        await eventually((tmp_path / "ledger").exists)
        running.terminate() if ending == "signal" else running.stdin.close()
        await asyncio.sleep(0.5)
        assert running.poll() is None
        (tmp_path / "hold").unlink()

        assert running.wait() == (-signal.SIGTERM if ending == "signal" else 0)
        assert "noise" not in (rest := running.stdout.read())
        assert ending != "signal" or "Sent to a" in rest
        assert running.stderr.read() == "noise from the importnoise from printnoise from a child\n"
    async with make(tmp_path) as agent:
        assert [call.outcome for call in agent.journal.calls()] == ["ok", "ok"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.long
async def test_the_official_client_reaches_another_server_through_the_guards_over_stdio(tmp_path, mode):
    (tmp_path / "front.py").write_text(IN_FRONT.format(script=str(HERE / "sample_server.py")))
    arguments = ["-m", "toolrail", "mcp", "front.py:agent"]
    command = StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path)
    calls, pushed = (tmp_path / "shop.log"), asyncio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            pushed.set()

    async with Client(command, mode=mode, message_handler=on_message) as client:
        assert "shop__search" in [tool.name for tool in (await client.list_tools()).tools]
        barred = await client.call_tool("shop__reply", {"to": "erika@example.org"})
        assert barred.is_error and "may not receive personal data" in barred.content[0].text

        pending = (await client.call_tool("shop__search", {})).structured_content
        assert pending["status"] == "pending_approval" and not calls.exists()
        decide(Journal(tmp_path / "toolrail.db"), pending["approval"])
        done = await client.call_tool("toolrail_outcome", {"id": pending["id"]})
        assert (done.content[0].text, calls.read_text()) == ("shop ran search", "search\n")

        if mode == "legacy":
            await client.call_tool("shop__add")
            await pushed.wait()
            assert (await client.call_tool("shop__added")).content[0].text == "shop ran added"


def decide(journal, approval):
    with contextlib.closing(journal):
        Store(journal).decide(approval, "approved", by="ops")
