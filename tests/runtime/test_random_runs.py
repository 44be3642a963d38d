"""Whatever Claude, the network, the tools and the caller do, requests stay valid and history only grows."""

import asyncio
import collections
import contextlib
import itertools
import random

import pytest

from tests.agents import assert_each_extends_the_last
from toolrail import ConflictError, Context, Limits, ModelError, ToolError, TransientError, tool
from toolrail.testing import Call, Fault, Reply

STOPS = [
    "max_tokens",
    "refusal",
    "end_turn",
    "pause_turn",
    "schema_enforcement_failed",
    "stop_sequence",
    "new",
]
NAMES = ["read", "idempotent", "write", "gated"]


def make_tools(rng, effects):
    async def act(ctx: Context, n: int) -> str:
        """Acts, or fails in some way."""
        await asyncio.sleep(rng.choice([0, 0, 0.002]))
        fate = rng.random()
        if fate < 0.2:
            raise rng.choice([ToolError("no"), TransientError()])
        effects[ctx.idempotency_key] += 1
        if fate < 0.3:
            raise ConnectionError
        if fate < 0.35:
            await asyncio.sleep(60)
        return rng.choice(["", "fine", "mail erika@example.org"])

    options = {"timeout": 0.05, "rate": "1000/minute"}
    plain = [tool(effect=effect, name=effect, **options)(act) for effect in NAMES[:3]]
    return [*plain, tool(effect="write", name="gated", approval=True, **options)(act)]


def step(rng):
    calls = [
        Call(rng.choice([*NAMES, "invented"]), {"n": rng.choice([1, 2, 3, "x"])})
        for _ in range(rng.randint(1, 3))
    ]
    content = rng.choice([calls, calls, ["So.", *calls], "Answer.", [Call("write", {}, raw='{"n": 1')]])
    fate = rng.random()
    if fate < 0.08:
        return Fault.status(rng.choice([429, 500, 529, 401]))
    if fate < 0.2:
        return rng.choice([Fault.cut, Fault.disconnect, Fault.stream_error])(content, after=rng.randint(0, 2))
    if fate < 0.35:
        stop = rng.choice(STOPS)
        return Reply(calls if stop == "pause_turn" else rng.choice([content, []]), stop_reason=stop)
    return content


async def act_once(agent, rng, tools):
    waiting = agent.journal.approvals()
    with contextlib.suppress(ModelError, ConflictError):
        if waiting and rng.random() < 0.5:
            item = rng.choice(waiting)
            if item.kind == "review":
                await agent.resolve(item.call_id, happened=rng.random() < 0.5, by="ops")
            else:
                await rng.choice([agent.approve, agent.deny])(item.id, by="ops")
        else:
            await agent.run(
                "Go", conversation="c", tool_choice=rng.choice(["auto"] * 4 + ["any", "none", tools[0]])
            )


def has_work(agent):
    return agent.journal.due() or any(call.outcome == "approved" for call in agent.journal.calls())


@pytest.mark.parametrize(
    "seed", [*range(25), *(pytest.param(n, marks=pytest.mark.long) for n in range(25, 500))]
)
async def test_every_request_is_valid_and_extends_the_last(scripted, seed):
    rng, effects = random.Random(seed), collections.Counter()
    tools = make_tools(rng, effects)
    answered, at_last_cancel = [], None

    def script(request):
        chosen = step(rng)
        if isinstance(chosen, Reply) and chosen.stop_reason == "refusal":
            answered.append(None)  # its turn is withdrawn
        elif not isinstance(chosen, Fault):
            answered.append(request)
        elif len(answered) == at_last_cancel:
            answered.append(None)  # a message whose reply was never read is withdrawn with one that fails
        return chosen

    agent, claude = scripted(script, *tools, db=":memory:", limits=Limits(iterations=4))
    for _ in range(8):
        task = asyncio.create_task(act_once(agent, rng, tools))
        if rng.random() < 0.4:
            for _ in range(rng.randint(1, 30)):
                await asyncio.sleep(0.001)
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.exception() is None
        if task.cancelled():
            at_last_cancel = len(answered)
    while (waits := has_work(agent)) or not claude.requests:
        with contextlib.suppress(ModelError):
            await (agent.resume("c") if waits else agent.run("Go", conversation="c"))

    assert claude.refused == []
    for is_withdrawal, requests in itertools.groupby(answered, lambda request: request is None):
        assert_each_extends_the_last([] if is_withdrawal else requests)
    calls = {call.id: call for call in agent.journal.calls()}
    assert not {call.outcome for call in calls.values()} & {"queued", "running", "approved"}
    assert {call.name for call in calls.values() if call.arguments is None} <= {"write"}  # its cut JSON
    for id, count in effects.items():
        assert calls[id].name in ("read", "idempotent") or count == 1
        assert calls[id].name != "gated" or calls[id].decided_by == "ops"
        if calls[id].name in ("write", "gated"):
            assert calls[id].outcome in ("ok", "unknown", "happened", "not_happened")
