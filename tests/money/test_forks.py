"""A forked worker's commits outlive its parent's connections, so a redelivered message is not paid again."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.processes.shop import PATIENCE
from toolrail import Agent
from toolrail.testing import FakeClaude

HERE = Path(__file__).parent


@contextlib.contextmanager
def started(folder, *arguments, **options):
    """Runs Python in a process group of its own, of which nothing is left afterwards."""
    environment = {**os.environ, "SHOP_FOLDER": str(folder)}
    command = [sys.executable, *map(str, arguments)]
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


async def assert_each_is_paid_once_and_known(folder, orders):
    assert (folder / "paid").read_text().split() == orders
    claude = FakeClaude(lambda request: "This message is new to me.")
    async with Agent("shop", client=claude.client(), db=folder / "journal.db") as agent:
        answers = [(await agent.run(order, user="ann", message_id=order)).text for order in orders]
        assert answers == ["Done."] * len(orders)
        assert [call.arguments["order"] for call in agent.journal.calls(outcome="ok")] == orders


@pytest.mark.parametrize("way", ["fork and close", "fork and exit", "multiprocessing"])
async def test_a_workers_commits_outlive_its_parents_journal(tmp_path, way):
    with started(tmp_path, HERE / "forking.py", way) as parent:
        assert parent.stdout.readline() == b"let go\n"
        if way != "multiprocessing":  # which waits for its children
            assert parent.wait(PATIENCE) == 0
        parent.stdin.close()
        parent.stdout.read()  # until the worker is gone too

    await assert_each_is_paid_once_and_known(tmp_path, ["before", "first", "second"])


async def test_preloaded_gunicorn_workers_commits_outlive_their_masters_journal(tmp_path):
    def get(order):
        with contextlib.closing(HTTPConnection(*listener.getsockname(), timeout=PATIENCE)) as connection:
            connection.request("GET", f"/{order}")
            return connection.getresponse().read()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--preload", "--bind", f"fd://{listener.fileno()}", "--chdir", HERE, "--no-control-socket"]
        command = ["-m", "gunicorn", *options, "--timeout", PATIENCE, "forking"]
        with started(tmp_path, *command, pass_fds=[listener.fileno()]) as master:
            assert get("first") == b"Done."
            master.stdin.close()
            assert master.stdout.readline() == b"let go\n"
            assert [get("second"), get("first")] == [b"Done."] * 2

    await assert_each_is_paid_once_and_known(tmp_path, ["before", "first", "second"])
