"""The reference servers of the Model Context Protocol project, from the folder TOOLRAIL_TEST_MCP_BIN."""

import json
import os
import shutil
import subprocess

import pytest

from toolrail import Agent, Context, ToolError
from toolrail.mcp import MCPServer
from toolrail.testing import Call, FakeClaude


@pytest.fixture
def program(unavailable):
    def find(name):
        path = shutil.which(name, path=os.environ.get("TOOLRAIL_TEST_MCP_BIN", ""))
        return path or unavailable(f"TOOLRAIL_TEST_MCP_BIN does not name a folder with {name}")

    return find


def git(repository, *arguments):
    return subprocess.check_output(["git", "-C", repository, *arguments], text=True).strip()


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "-q")
    git(tmp_path, "config", "user.name", "Test")
    git(tmp_path, "config", "user.email", "test@example.org")
    git(tmp_path, "commit", "-q", "--allow-empty", "-m", "Start")
    (tmp_path / "notes.txt").write_text("hello")
    return str(tmp_path)


async def call(tool, **arguments):
    return tool.check_result(await tool.bind(Context(), tool.validate(arguments))()).data


async def test_the_time_server_converts_and_explains_its_errors(program):
    server = MCPServer("time", command=program("mcp-server-time"), trusted=True)
    try:
        convert, now = await server.tools()
        assert (convert.name, convert.effect) == ("time__convert_time", "read")
        answer = await call(convert, source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
        assert "T21:00:00+09:00" in json.dumps(answer)
        with pytest.raises(ToolError, match="Invalid timezone"):
            await call(now, timezone="Middle/Earth")
    finally:
        await server.aclose()


async def test_the_git_server_stages_and_commits(program, repository):
    server = MCPServer(
        "git", command=program("mcp-server-git"), args=["--repository", repository], trusted=True
    )
    try:
        tools = {tool.name: tool for tool in await server.tools()}
        assert (tools["git__git_status"].effect, tools["git__git_commit"].effect) == ("read", "write")
        assert "notes.txt" in await call(tools["git__git_status"], repo_path=repository)
        await call(tools["git__git_add"], repo_path=repository, files=["notes.txt"])
        await call(tools["git__git_commit"], repo_path=repository, message="Add notes")
    finally:
        await server.aclose()
    assert git(repository, "log", "--format=%s").splitlines() == ["Add notes", "Start"]


async def test_an_agents_commit_waits_for_approval(program, repository):
    git(repository, "add", "notes.txt")
    server = MCPServer(
        "git",
        command=program("mcp-server-git"),
        args=["--repository", repository],
        allow=["git_status", "git_commit"],
        options={"git_commit": {"approval": True}},
    )
    claude = FakeClaude(
        [
            Call("git__git_status", {"repo_path": repository}),
            Call("git__git_commit", {"repo_path": repository, "message": "Add notes"}),
            "The commit is waiting for approval.",
            "It is committed.",
        ]
    )
    async with Agent("ops", tools=[server], client=claude.client(), db=":memory:") as agent:
        held = await agent.run("Commit my notes")
        assert held.status == "pending_approval"
        assert [call.outcome for call in held.calls] == ["ok", "pending_approval"]
        assert git(repository, "log", "--format=%s") == "Start"

        done = await agent.approve(held.approvals[0].id, by="ops")
    assert (done.status, done.text) == ("completed", "It is committed.")
    assert git(repository, "log", "--format=%s").splitlines() == ["Add notes", "Start"]
    assert claude.refused == []
