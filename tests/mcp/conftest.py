import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from toolrail import Context
from toolrail.mcp import MCPServer

SCRIPT = Path(__file__).with_name("sample_server.py")


class Sample:
    """The sample server over one transport, with a client for it."""

    def __init__(self, log, transport, flags, settings):
        self.log = log
        self.arguments = [str(SCRIPT), str(log), *flags]
        self.process = None
        self.port = 0
        log.touch()
        if transport == "http":
            self.start()
            self.address = {"url": f"http://127.0.0.1:{self.port}/mcp"}
        else:
            self.address = {"command": sys.executable, "args": self.arguments}
        self.server = MCPServer(log.stem, **self.address | settings)

    def start(self):
        # Connections queue on the socket until the process is ready for them.
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            self.port = listener.getsockname()[1]
            command = [sys.executable, *self.arguments, "--http", str(listener.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[listener.fileno()])

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self):
        asyncio.run(self.server.aclose())
        self.stop()

    @property
    def calls(self):
        return self.log.read_text().split()

    async def tools(self):
        return {tool.name.removeprefix(f"{self.server.name}__"): tool for tool in await self.server.tools()}

    async def call(self, tool, arguments=None, ctx=None):
        """The steps that an agent takes around a call."""
        tool = (await self.tools())[tool] if isinstance(tool, str) else tool
        return tool.check_result(await tool.bind(ctx or Context(), tool.validate(arguments or {}))())


@pytest.fixture
def sample(tmp_path):
    started = []

    def start(*flags, name="shop", transport="stdio", **settings):
        started.append(Sample(tmp_path / f"{name}.log", transport, flags, settings))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """One server over HTTP, for the tests that do it no harm."""
    shared = Sample(tmp_path_factory.mktemp("mcp") / "shop.log", "http", (), {"connect_timeout": 60})
    yield shared
    shared.close()
