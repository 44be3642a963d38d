"""Agents on a scripted Claude, and ways to read what Claude was sent."""

import asyncio
import inspect
import itertools
import json

import pytest

from toolrail import Agent
from toolrail.core.backoff import Backoff
from toolrail.driver.replies import retries
from toolrail.journal.store import Store
from toolrail.runtime import sweeper
from toolrail.testing import FakeClaude
from toolrail.tools import execution


@pytest.fixture
def quick_retries(monkeypatch):
    for module in (retries, execution):
        monkeypatch.setattr(module, "BACKOFF", Backoff.doubling(0.001, 8))


@pytest.fixture
def no_second_sweep(monkeypatch):
    """Stored work waits for a caller: neither the clock nor a notification of PostgreSQL starts a sweep."""

    async def hear_nothing(store, heard):
        pass

    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 3600)
    monkeypatch.setattr(Store, "listen", hear_nothing)


@pytest.fixture
async def scripted(sqlite_db, quick_retries):
    """`agent, claude = scripted(script, *tools, **settings)`. A refused request fails the test."""
    made = []

    def make(script, *tools, may_refuse=False, **settings):
        claude = script if isinstance(script, FakeClaude) else FakeClaude(script, thinking=True)
        agent = Agent("support", tools=tools, client=claude.client(), **{"db": sqlite_db, **settings})
        made.append((agent, claude, may_refuse))
        return agent, claude

    yield make
    for agent, claude, may_refuse in made:
        await agent.aclose()
        assert may_refuse or [reason for _, reason in claude.refused] == []


def results(request):
    """The tool results in a request's last message."""
    return [block for block in request["messages"][-1]["content"] if block["type"] == "tool_result"]


def last_texts(request):
    return [block["text"] for block in request["messages"][-1]["content"] if block["type"] == "text"]


def outcomes(result):
    return [call.outcome for call in result.calls]


def flattened(request):
    """A request's prefix as a list that the next one's must start with; cache marks may move."""
    blocks = [("tool", tool) for tool in request.get("tools", [])]
    blocks += [("system", block) for block in request.get("system", [])]
    blocks += [(message["role"], block) for message in request["messages"] for block in message["content"]]
    return [
        (role, json.dumps({k: v for k, v in block.items() if k != "cache_control"})) for role, block in blocks
    ]


def assert_each_extends_the_last(requests):
    prefixes = [flattened(request) for request in requests]
    for earlier, later in itertools.pairwise(prefixes):
        assert later[: len(earlier)] == earlier


async def eventually(check):
    """Waits until a function, sync or async, gives something true, and returns that."""
    async with asyncio.timeout(60):
        while not (found := await seen if inspect.isawaitable(seen := check()) else seen):
            await asyncio.sleep(0.02)
    return found
