import asyncio
import contextvars
import json
import threading
from typing import Annotated, Literal

import httpx2
import pytest
from pydantic import BaseModel, BeforeValidator, Field

from tests.agents import outcomes, results
from tests.pictures import picture
from toolrail import Context, Image, Limits, ToolError, TransientError, tool
from toolrail.testing import Call
from toolrail.tools import RESULT_LIMIT, TURN_LIMIT

CustomerId = Annotated[str, Field(pattern=r"^CUST-\d{5}$"), BeforeValidator(lambda v: v.strip().upper())]


@tool(effect="read")
def lookup_customer(customer_id: CustomerId) -> dict:
    """Looks up."""
    return {"id": customer_id}


def status_error(status):
    request = httpx2.Request("GET", "http://127.0.0.1:9")
    return httpx2.HTTPStatusError("bad", request=request, response=httpx2.Response(status, request=request))


def failing(effect, *errors, **options):
    """Raises each error in turn, then succeeds. `keys` has an entry for each attempt."""
    keys = []

    @tool(effect=effect, **options)
    def act(ctx: Context) -> str:
        """Acts."""
        keys.append(ctx.idempotency_key)
        if len(keys) <= len(errors):
            raise errors[len(keys) - 1]
        return "done"

    return act, keys


async def test_claude_can_correct_a_bad_argument_and_an_invented_name(scripted):
    script = [
        [Call("lookup_customer", {"customer_id": "123"}), Call("lookup_costumer", {})],
        Call("lookup_customer", {"customer_id": "cust-00123 "}),
        "Found.",
    ]
    agent, claude = scripted(script, lookup_customer)
    result = await agent.run("Who am I?")
    assert outcomes(result) == ["invalid_arguments", "unknown_tool", "ok"]
    bad, invented = results(claude.requests[1])
    assert bad["is_error"] and "customer_id" in bad["content"] and "CUST-" in bad["content"]
    assert invented["is_error"] and "lookup_customer" in invented["content"]
    assert (result.calls[2].arguments, result.calls[2].output) == (
        {"customer_id": "CUST-00123"},
        {"id": "CUST-00123"},
    )


async def test_reads_run_together_and_one_failure_loses_no_sibling(scripted):
    barrier = threading.Barrier(3, timeout=20)

    @tool(effect="read")
    def blocking(n: int) -> int:
        """Waits for the others."""
        barrier.wait()
        return 10 // n

    agent, claude = scripted([[Call("blocking", {"n": n}) for n in (1, 0, 2)], "Done."], blocking)
    assert outcomes(await agent.run("Go")) == ["ok", "error", "ok"]
    first, crash, last = results(claude.requests[1])
    assert (first["content"], last["content"], crash["is_error"]) == ("10", "5", True)
    assert "ZeroDivision" not in crash["content"] and "Traceback" not in crash["content"]


async def test_a_write_runs_alone_and_in_order(scripted):
    trace = []

    async def step(name: str) -> str:
        """Steps."""
        trace.append(f"+{name}")
        await asyncio.sleep(0.02)
        trace.append(f"-{name}")
        return name

    tools = [tool(effect=effect, name=effect)(step) for effect in ("read", "idempotent", "write")]
    turn = [("read", "a"), ("idempotent", "b"), ("write", "c"), ("write", "d"), ("read", "e")]
    agent, _ = scripted([[Call(effect, {"name": name}) for effect, name in turn], "Done."], *tools)
    await agent.run("Go")
    assert trace[:2] == ["+a", "+b"]
    assert trace[4:] == ["+c", "-c", "+d", "-d", "+e", "-e"]


TRANSPORT = [
    TimeoutError(),
    ConnectionResetError(),
    httpx2.ReadError("x"),
    status_error(429),
    status_error(503),
]


@pytest.mark.parametrize("effect", ["read", "idempotent"])
@pytest.mark.parametrize("error", [TransientError("busy"), *TRANSPORT], ids=repr)
async def test_retries_are_hidden_and_keep_the_idempotency_key(scripted, effect, error):
    act, keys = failing(effect, error, error)
    agent, claude = scripted([Call("act", {}), "Done."], act)
    [call] = (await agent.run("Go")).calls
    assert (call.outcome, call.attempts, keys) == ("ok", 3, [call.id] * 3)
    assert results(claude.requests[1])[0]["content"] == "done"


@pytest.mark.parametrize(
    ("effect", "errors", "outcome", "attempts"),
    [
        ("write", [TransientError("busy")], "ok", 2),
        ("write", [TransientError("busy")] * 3, "unavailable", 3),
        ("write", [ToolError("no")], "error", 1),
        *[("write", [error], "unknown", 1) for error in [*TRANSPORT, ValueError(), SystemExit(1)]],
        ("idempotent", [ConnectionError()] * 3, "unknown", 3),
        ("idempotent", [ConnectionError(), TransientError(), TransientError()], "unknown", 3),
        ("idempotent", [ConnectionError(), ToolError("no")], "unknown", 2),
        ("read", [ConnectionError()] * 3, "unavailable", 3),
        ("read", [status_error(404)], "error", 1),
        ("read", [asyncio.CancelledError()], "error", 1),
    ],
)
async def test_what_a_failure_says_about_the_effect(scripted, effect, errors, outcome, attempts):
    act, keys = failing(effect, *errors)
    agent, _ = scripted([Call("act", {}), "Done."], act)
    result = await agent.run("Go")
    assert (outcomes(result), len(keys)) == ([outcome], attempts)
    assert result.status == ("needs_review" if outcome == "unknown" else "completed")


async def test_claude_reads_a_tool_errors_text_and_no_other(scripted, caplog):
    act, _ = failing("read", ToolError("Order 7 is not yours."), RuntimeError("password=hunter2"))
    agent, claude = scripted([Call("act", {}), "No.", Call("act", {}), "No."], act)
    await agent.run("Go")
    [crashed] = (await agent.run("Go")).calls
    assert results(claude.requests[1])[0]["content"] == "Order 7 is not yours."
    assert "hunter2" not in json.dumps(claude.requests)
    assert crashed.error == "RuntimeError: password=hunter2" and "hunter2" in caplog.text


async def test_a_blocking_tool_times_out_while_it_still_runs(scripted):
    release = threading.Event()

    @tool(effect="read", timeout=0.1)
    def hang() -> str:
        """Hangs."""
        release.wait(60)
        return "late"

    agent, claude = scripted([Call("hang", {}), "It is slow."], hang)
    [call] = (await agent.run("Go")).calls
    release.set()
    assert (call.outcome, call.attempts) == ("timeout", 1)
    assert "timed out after 0.1 s and may still finish" in results(claude.requests[1])[0]["content"]


async def test_an_async_tool_that_ignores_its_cancel_still_times_out(scripted):
    release = asyncio.Event()

    @tool(effect="read", timeout=0.05)
    async def stubborn() -> str:
        """Hangs."""
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await release.wait()
        return "late"

    agent, _ = scripted([Call("stubborn", {}), "It is slow."], stubborn)
    assert outcomes(await agent.run("Go")) == ["timeout"]
    release.set()


async def test_a_plain_wrapper_around_an_async_function_is_awaited(scripted):
    async def inner():
        return "inner"

    @tool(effect="write")
    def wrapped():
        """Wraps."""
        return inner()

    agent, _ = scripted([Call("wrapped", {}), "Done."], wrapped)
    assert (await agent.run("Go")).calls[0].output == "inner"


async def test_each_run_sees_its_own_context_variables_user_and_deps(scripted):
    tenant = contextvars.ContextVar("tenant")

    @tool(effect="read")
    def whoami(ctx: Context) -> list[str]:
        """Tells."""
        return [tenant.get(), ctx.user, ctx.deps, ctx.conversation]

    agent, _ = scripted(lambda r: "Done." if results(r) else Call("whoami", {}), whoami, deps="shop")

    async def as_tenant(name):
        tenant.set(name)
        return (await agent.run("Go", user=name.lower(), conversation=f"c-{name}")).calls[0].output

    assert await asyncio.gather(as_tenant("A"), as_tenant("B")) == [
        ["A", "a", "shop", "c-A"],
        ["B", "b", "shop", "c-B"],
    ]
    tenant.set("C")
    assert agent.run_sync("Go", user="c").calls[0].output[0] == "C"


class Ticket(BaseModel):
    status: Literal["open", "resolved"]


@pytest.mark.parametrize(("effect", "told"), [("read", "breaks its contract"), ("write", "was carried out")])
async def test_a_result_outside_its_contract_fails_loudly(scripted, effect, told, caplog):
    @tool(effect=effect)
    def ticket() -> Ticket:
        """Gets."""
        return {"status": "closed"}

    agent, claude = scripted([Call("ticket", {}), "Sorry."], ticket)
    result = await agent.run("Go")
    assert (result.status, outcomes(result)) == ("completed", ["invalid_result"])
    assert "closed" in result.calls[0].error and "closed" in caplog.text
    assert told in results(claude.requests[1])[0]["content"]


@tool(effect="read", max_calls=30)
def text(size: int, n: int = 0) -> str:
    """Makes text."""
    return "x " * (size // 2)


async def test_one_huge_result_is_capped_with_a_notice(scripted):
    agent, claude = scripted([Call("text", {"size": 5_000_000}), "Done."], text)
    await agent.run("Go")
    [content] = [block["content"] for block in results(claude.requests[1])]
    assert len(content) == RESULT_LIMIT and "5,000,000 characters" in content


async def test_a_turns_results_share_one_cap_and_small_ones_stay_whole(scripted):
    turn = [Call("text", {"size": RESULT_LIMIT - 2, "n": n}) for n in range(20)] + [
        Call("text", {"size": 10})
    ]
    agent, claude = scripted([turn, "Done."], text)
    await agent.run("Go")
    *large, small = [block["content"] for block in results(claude.requests[1])]
    assert TURN_LIMIT - 100 < sum(map(len, large)) <= TURN_LIMIT
    assert all("truncated" in content for content in large) and small == "x x x x x "


@pytest.mark.parametrize("value", ["", " ", None, "nul\x00 lone\ud800", float("nan"), {1: b"x"}], ids=ascii)
async def test_awkward_results_are_stored_and_sent(scripted, db, value):
    odd = tool(effect="read", name="odd", description="Odd.")(lambda: value)
    agent, _ = scripted([Call("odd", {}), "Done."], odd, db=db)
    result = await agent.run("Go")
    assert result.text == "Done." and agent.journal.calls() == result.calls


async def test_an_image_reaches_claude_as_a_block(scripted):
    gif = picture("GIF")
    photo = tool(effect="read", name="photo", description="Shows.")(
        lambda: ["front", Image(gif, "image/gif")]
    )
    agent, claude = scripted([Call("photo", {}), "Seen."], photo)
    await agent.run("Go")
    assert [block["type"] for block in results(claude.requests[1])[0]["content"]] == ["text", "image"]


def veto(ctx, call):
    if call.arguments["customer_id"] != ctx.user:
        raise ToolError("That is someone else.")


async def async_veto(ctx, call):
    veto(ctx, call)


@pytest.mark.parametrize(
    ("guard", "outcome"),
    [
        (veto, "vetoed"),
        (async_veto, "vetoed"),
        (lambda ctx, call: False, "vetoed"),
        (lambda ctx, call: 1 / 0, "error"),
    ],
)
async def test_a_guard_that_objects_or_breaks_stops_the_call(scripted, guard, outcome):
    script = [Call("lookup_customer", {"customer_id": "cust-00002"}), "No."]
    agent, _ = scripted(script, lookup_customer, guards=[guard])
    [call] = (await agent.run("Go", user="CUST-00001")).calls
    assert (call.outcome, call.attempts) == (outcome, 0)


async def test_a_guard_sees_normalised_arguments(scripted):
    script = [Call("lookup_customer", {"customer_id": "cust-00001"}), "Yes."]
    agent, _ = scripted(script, lookup_customer, guards=[veto])
    assert outcomes(await agent.run("Go", user="CUST-00001")) == ["ok"]


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_the_same_side_effect_twice_in_a_run_happens_once(scripted, effect):
    act, keys = failing(effect)
    script = [[Call("act", {}), Call("act", {})], Call("text", {"size": 2}), Call("act", {}), "Done."]
    agent, claude = scripted([*script, Call("act", {}), "Again."], act, text, limits=Limits(calls_per_tool=1))
    result = await agent.run("Go")
    assert (outcomes(result), len(keys)) == (["ok", "duplicate", "ok", "duplicate"], 1)
    assert results(claude.requests[3])[0]["content"].endswith("Its outcome: done")
    await agent.run("Once more", conversation=result.conversation)
    assert len(set(keys)) == 2
