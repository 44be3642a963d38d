import asyncio
import contextlib
import os
import re
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from typer.testing import CliRunner

from tests.agents import eventually
from tests.database import database_of
from tests.server import desk as desks
from tests.server.serving import Site, error_of
from toolrail import SetupError
from toolrail.cli import app as commands
from toolrail.cli.serve import serve_agents
from toolrail.internals import host
from toolrail.runtime import sweeper
from toolrail.server.app import service_of
from toolrail.testing import Fault


@pytest.fixture
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.05)


def mounted(app, **settings):
    host = FastAPI(**settings)
    host.mount("/desk", app)
    return host


async def approved_elsewhere(folder):
    """As by a command that has the journal but not the agent."""
    async with desks.build(folder) as agent:
        result = await agent.run("refund broken", user="cust-1")
        await host(agent).decide(result.approvals[0].id, "approved", by="max")


async def test_due_work_is_resumed_at_the_start_and_on_a_timer(serve, agent, desk, tmp_path, quick_sweeps):
    await approved_elsewhere(tmp_path)
    await serve(agent)
    await eventually(lambda: len(desk.ledger) == 1)
    await approved_elsewhere(tmp_path)
    await eventually(lambda: not agent.journal.due())
    assert desk.ledger == [("refund", "cust-1", "12.50", "broken", 1)] * 2


async def test_work_that_keeps_failing_is_tried_less_and_less_often(serve, tmp_path, quick_sweeps):
    await approved_elsewhere(tmp_path)
    times = []

    def refuse(request):
        times.append(asyncio.get_running_loop().time())
        return Fault.status(401)

    await serve(desks.build(tmp_path, script=refuse))
    await eventually(lambda: len(times) == 4)
    assert times[3] - times[2] >= 8 * sweeper.SWEEP_SECONDS


@contextlib.asynccontextmanager
async def a_lifespan_of_its_own(host):
    yield


@pytest.mark.parametrize(
    "host",
    [FastAPI, lambda: FastAPI(lifespan=a_lifespan_of_its_own), Starlette],
    ids=["none", "another", "starlette"],
)
async def test_mounted_without_its_lifespan_it_refuses_by_name_and_starts_nothing(
    serve, agent, desk, tmp_path, caplog, host
):
    def within(app):
        (outer := host()).mount("/desk", app)
        return outer

    await approved_elsewhere(tmp_path)
    site = await serve(agent, within=within, prefix="/desk")
    for refused in (
        await site.post("ship"),
        await site.client().get("/healthz"),
        await site.reviewer.get("/"),
    ):
        assert error_of(refused) == (500, "setup") and "lifespan=service.lifespan" in refused.text
    assert "without its lifespan" in caplog.text and desk.ledger == []

    async with site.app.lifespan():
        assert (await site.reviewer.get("/v1/openapi.json")).json()["servers"] == [{"url": "/desk"}]
        assert error_of(await site.reviewer.get("/v1/nothing")) == (404, "not_found")
        await eventually(lambda: desk.ledger)


async def test_stopping_waits_for_a_write_and_leaves_the_rest_due(serve, agent, desk):
    site = await serve(agent, within=lambda app: mounted(app, lifespan=app.lifespan), prefix="/desk")
    waiting = asyncio.create_task(site.post("ship", conversation="c"))
    await eventually(lambda: desk.ledger)
    stopping = asyncio.create_task(service_of(site.app).stop())
    assert error_of(await site.post("Hello")) == (503, "stopping")
    assert not stopping.done()
    desk.release()
    await stopping

    assert error_of(await waiting) == (503, "stopping")
    assert ([call.outcome for call in agent.journal.calls()], agent.journal.due()) == (["ok"], ["c"])
    async with agent:
        assert (await agent.resume("c")).status == "completed"


async def test_health_fails_without_the_journal_and_gives_no_details(site, agent):
    with database_of(agent.journal).writing() as connection:
        connection.exec_driver_sql("DROP TABLE toolrail_approvals")
    response = await site.client().get("/healthz")
    assert response.status_code == 503 and "journal.db" not in response.text


def test_a_port_in_use_is_a_clear_error_and_costs_no_token(agent, tokens):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match="another --port"):
        serve_agents([agent], port=taken.getsockname()[1], tokens_file=tokens.path)
    assert not tokens.path.exists()


@pytest.fixture
def first_start(agent, tokens, monkeypatch):
    monkeypatch.setattr("toolrail.server.process.run", lambda app, host, port, announce: announce("here"))
    return lambda: serve_agents([agent], port=0, tokens_file=tokens.path)


def saved_tokens(printed):
    return Path(re.search(r"first tokens are in (.+)\. Delete", printed)[1])


def test_a_terminal_is_shown_the_first_tokens_and_no_file_gets_them(first_start, tmp_path):
    screen, terminal = os.openpty()
    with os.fdopen(terminal, "w") as stdout, contextlib.redirect_stdout(stdout):
        first_start()
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reading:
        while b"their hashes" not in shown:
            shown += reading.read(4096)
    assert shown.count(b"trl_") == 2 and not any(b"trl_" in it.read_bytes() for it in tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["systemd's socket", "a log file"])
def test_any_other_output_is_told_only_of_a_private_file(first_start, tokens, tmp_path, kind):
    if kind == "a log file":
        stdout, reading = (tmp_path / "log").open("w"), (tmp_path / "log").open()
    else:
        stdout, reading = (
            os.fdopen(end.detach(), mode) for end, mode in zip(socket.socketpair(), "wr", strict=True)
        )
    with stdout, contextlib.redirect_stdout(stdout):
        first_start()
    with reading:
        printed = reading.read()
    saved = saved_tokens(printed)
    assert "trl_" not in printed and stat.S_IMODE(saved.stat().st_mode) == 0o600
    roles = [tokens.holder(it).role for it in re.findall(r"trl_\S+", saved.read_text())]
    assert roles == ["reviewer", "application"]


def test_only_a_first_start_makes_tokens(first_start, agent, tokens, capsys):
    first_start()
    assert len(tokens.holders()) == 2 and "toolrail tokens add" not in capsys.readouterr().out
    for holder in tokens.holders():
        tokens.revoke(holder.name)
    serve_agents([agent], port=0, tokens_file=tokens.path)
    assert "toolrail tokens add" in capsys.readouterr().out and tokens.holders() == []

    tokens.path.write_text("oops")
    with pytest.raises(SetupError, match="Line 1 of"):
        serve_agents([agent], port=0, tokens_file=tokens.path)


def test_a_missing_extra_is_named(agent, tokens, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(SetupError, match="'server' extra"):
        serve_agents([agent], port=0, tokens_file=tokens.path)


@contextlib.asynccontextmanager
async def serving(folder, last_line):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "toolrail", "serve", f"{desks.__file__}:agent", "--port", "0"),
        cwd=folder,
        env={**os.environ, "DESK_FOLDER": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        yield process, (await process.stdout.readuntil(last_line.encode())).decode()
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_sigterm_lets_a_write_finish_and_the_next_process_answers(tmp_path, desk):
    async with serving(tmp_path, "you have them.\n") as (process, printed):
        assert "trl_" not in printed
        printed = saved_tokens(printed).read_text()
        url, reviewer = re.search(r"(http://127\.0\.0\.1:\d+)/sign-in#(\S+)", printed).groups()
        application = re.findall(r"trl_\S+", printed)[1]
        async with contextlib.aclosing(Site(url, application, reviewer)) as site:
            await site.signed_in("reviewer")
            streaming = asyncio.create_task(site.stream("ship", message_id="m"))
            await eventually(lambda: desk.ledger)
            process.send_signal(signal.SIGTERM)
            await asyncio.sleep(1)
            desk.release()
            assert (await streaming)[-1]["error"]["type"] == "stopping"
        assert await process.stdout.read() == b""  # no traceback, and no token in any log

    async with serving(tmp_path, ".jsonl\n") as (process, printed):
        assert "trl_" not in printed
        async with contextlib.aclosing(
            Site(re.search(r"http://\S+", printed)[0], application, reviewer)
        ) as site:
            result = await site.send("ship", message_id="m")
        process.send_signal(signal.SIGINT)
        assert (await process.stdout.read(), await process.wait()) == (b"", 0)

    assert (result["status"], result["calls"][0]["outcome"]) == ("completed", "ok")
    assert desk.ledger == [("shipping",), ("shipped",)]


async def test_on_postgresql_another_processes_decision_does_not_wait_for_the_sweep(
    serve, tmp_path, desk, postgres_db, monkeypatch
):
    monkeypatch.setattr("toolrail.runtime.sweeper.SWEEP_SECONDS", 3600)
    site = await serve(desks.build(tmp_path, db=postgres_db))
    [approval] = (await site.send("refund broken"))["approvals"]
    ran = await asyncio.to_thread(
        CliRunner().invoke, commands, ["approvals", "approve", approval["id"], "--db", postgres_db]
    )
    assert ran.exit_code == 0
    await eventually(lambda: desk.ledger)
