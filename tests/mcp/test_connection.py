import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.agents import eventually
from toolrail import SetupError, ToolError, TransientError
from toolrail.mcp import MCPServer


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def pid_of(shop):
    return int((await shop.call("pid")).data)


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_server_that_exits_in_mid_call_gives_an_error_and_no_resend(sample, transport):
    shop = sample(transport=transport)
    tools = await shop.tools()
    with pytest.raises(ConnectionError, match="lost during the call"):
        await shop.call(tools["exit"])
    if transport == "http":
        shop.stop()
        shop.start()
    assert (await shop.call(tools["search"])).data == "shop ran search"
    assert shop.calls == ["exit", "search"]


async def test_a_process_that_died_while_idle_is_replaced_before_the_call_is_sent(sample):
    shop = sample("--handshake")
    tools = await shop.tools()
    pid = await pid_of(shop)
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: not alive(pid))
    await asyncio.sleep(0.2)  # for the end of its output to be read
    assert int((await shop.call(tools["pid"])).data) != pid


@pytest.mark.parametrize("flags", [(), ("--handshake",)], ids=["current", "handshake"])
async def test_while_a_server_is_down_its_tools_stay_and_calls_are_safe_to_retry(sample, flags):
    shop = sample(*flags, transport="http")
    before = await shop.server.tools()
    shop.stop()
    await asyncio.sleep(0.2)  # for the idle connections to be seen closed
    with pytest.raises(TransientError, match="did not get the call"):
        await shop.call("search")
    assert await shop.server.tools() is before
    shop.start()
    assert (await shop.call("search")).data == "shop ran search"
    assert await shop.server.tools() == before
    assert shop.calls == ["search"]


async def test_a_session_lost_in_a_restart_is_safe_to_retry(sample):
    shop = sample("--handshake", transport="http")
    search = (await shop.tools())["search"]
    shop.stop()
    shop.start()
    await asyncio.sleep(0.2)  # for the idle connections to be seen closed
    with pytest.raises(TransientError, match="was restarted"):
        await shop.call(search)
    assert (await shop.call(search)).data == "shop ran search"
    assert shop.calls == ["search"]


async def test_cancelling_a_call_spares_the_server_and_its_other_calls(sample):
    shop = sample()
    pid = await pid_of(shop)
    slow, other = (asyncio.create_task(shop.call("sleep", {"seconds": seconds})) for seconds in (60, 0.5))
    await eventually(lambda: shop.calls.count("sleep") == 2)
    slow.cancel()
    assert await pid_of(shop) == pid
    assert (await other).data == "shop ran sleep"


async def test_a_frozen_process_is_replaced_after_a_call_is_given_up(sample):
    shop = sample()
    tools = await shop.tools()
    pid = await pid_of(shop)
    shop.server._connection._session._timeout = 0.5  # a slow machine still gets its time to start one
    frozen = asyncio.create_task(shop.call("freeze"))
    await eventually(lambda: "freeze" in shop.calls)
    frozen.cancel()
    await asyncio.wait([frozen])
    await asyncio.sleep(0.1)  # for the cancellation to cross threads
    assert await shop.tools() == tools
    assert int((await shop.call(tools["pid"])).data) != pid
    assert not alive(pid)


async def test_a_call_that_cannot_be_sent_in_time_fails_before_its_timeout_would_leave_it_unknown(sample):
    shop = sample(transport="http", options={"search": {"timeout": 0.4}})
    search = (await shop.tools())["search"]
    await shop.server.aclose()
    shop.process.send_signal(signal.SIGSTOP)
    with pytest.raises(ToolError, match="did not get the call") as raised:
        await shop.call(search)
    assert raised.type is ToolError
    shop.process.send_signal(signal.SIGCONT)
    await pid_of(shop)
    assert shop.calls == ["pid"]


async def test_servers_close_in_any_order_from_any_task_and_reopen(sample):
    a, b = sample(name="a"), sample(name="b")
    pid_a, pid_b = await pid_of(a), await pid_of(b)
    await asyncio.create_task(a.server.aclose())
    assert not alive(pid_a)
    assert await pid_of(b) == pid_b
    assert await pid_of(a) != pid_a


async def test_closing_in_mid_call_leaves_the_outcome_open(sample):
    shop = sample()
    call = asyncio.create_task(shop.call("sleep", {"seconds": 60}))
    await eventually(lambda: shop.calls)
    await shop.server.aclose()
    with pytest.raises(ConnectionError):
        await call


def test_threads_and_event_loops_share_one_process(sample):
    shop = sample()
    with ThreadPoolExecutor(4) as threads:
        pids = set(threads.map(lambda _: asyncio.run(pid_of(shop)), range(8)))
    assert pids == {asyncio.run(pid_of(shop))}


def test_a_frozen_process_does_not_outlive_a_program_that_never_closed_it(sample):
    shop = sample()
    program = f"""
import asyncio, contextlib
from toolrail.mcp import MCPServer
from toolrail.tools import Context

async def main():
    freeze, pid = await MCPServer("shop", allow=["freeze", "pid"], **{shop.address!r}).tools()
    print(await pid(Context(), {{}}))
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(freeze(Context(), {{}}), 0.3)

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stderr) == (0, "")
    assert not alive(int(done.stdout))


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ({"command": "no-such-program --flag"}, "cannot be started .*no-such-program.*belong in args"),
        ({"command": sys.executable, "args": ["-c", "raise SystemExit(1)"]}, "it exited"),
        (
            {
                "command": sys.executable,
                "args": ["-c", "import sys; sys.stdin.read()"],
                "connect_timeout": 0.3,
            },
            "did not answer in time",
        ),
    ],
)
async def test_a_process_that_never_worked_is_a_plain_setup_error(address, message):
    with pytest.raises(SetupError, match=f"^MCP server 'shop' cannot be used: .*{message}"):
        await MCPServer("shop", **address).tools()


@pytest.mark.parametrize(("listening", "message"), [(False, "is running at its url"), (True, "in time")])
async def test_a_url_that_never_worked_is_a_setup_error_without_its_secrets(listening, message):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/mcp?key=secret"
        with pytest.raises(SetupError, match=message) as raised:
            await MCPServer("shop", url=url, connect_timeout=1 if listening else 20).tools()
    assert "secret" not in str(raised.value)


async def test_headers_are_sent_and_a_wrong_token_is_named(sample):
    shop = sample("--token", "right", transport="http", headers={"Authorization": "Bearer right\n"})
    assert (await shop.call("search")).data == "shop ran search"
    with pytest.raises(SetupError, match=r"HTTP 401 Unauthorized\. Check the credentials"):
        await MCPServer("shop", **shop.address, headers={"Authorization": "Bearer wrong"}).tools()


@pytest.mark.parametrize(
    ("status", "kind"), [(429, TransientError), (401, ToolError), (504, ConnectionError), (500, RuntimeError)]
)
async def test_an_http_status_says_whether_the_call_may_have_run(shop, status, kind):
    forced = shop.log.with_suffix(".status")
    forced.write_text(str(status))
    try:
        with pytest.raises(kind) as raised:
            await shop.call("search")
    finally:
        forced.unlink()
    assert raised.type is kind


@pytest.mark.parametrize(
    ("code", "kind"), [(-32602, ToolError), (-32603, RuntimeError), (-32000, RuntimeError)]
)
async def test_only_a_refused_request_counts_as_nothing_happened(shop, code, kind):
    with pytest.raises(kind, match="no such order") as raised:
        await shop.call("fail", {"code": code})
    assert raised.type is kind


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_forked_process_opens_its_own_connection_and_leaves_its_parents(sample, shop, tmp_path, transport):
    address = json.dumps((shop if transport == "http" else sample()).address)
    command = [sys.executable, Path(__file__).with_name("forking.py"), address, tmp_path / "journal.db"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=110, check=True)
    who, outcomes, pids = zip(*map(str.split, printed.stdout.splitlines()), strict=True)
    assert (who, outcomes) == (("parent", "child", "worker", "parent"), ("ok",) * 4)
    assert pids[0] == pids[-1] and len(set(pids)) == (3 if transport == "stdio" else 1)
