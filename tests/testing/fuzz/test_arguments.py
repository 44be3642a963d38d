import importlib.util
import logging
import threading
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from toolrail import Agent, Context, SetupError, ToolError, TransientError, tool
from toolrail.demo import build_agent
from toolrail.rules import After, Check, Total
from toolrail.testing import Case
from toolrail.testing.fuzz import fuzz

OrderId = Annotated[str, Field(pattern=r"^ORD-[0-9]{6}$")]


def agent_with(*tools, **settings):
    return Agent("shop", tools=tools, db=":memory:", **settings)


def label_printer(*, broken):
    @tool(effect="read")
    def preview_label(order_id: OrderId, size: Literal["s", "l"], greeting: str = "") -> int:
        if broken and any("\U0001f300" <= char <= "\U0001faff" for char in greeting):
            raise LookupError("The font has no such glyph")
        return len(greeting)

    return preview_label


@pytest.mark.parametrize("seed", range(3))
async def test_a_crash_on_an_emoji_is_found_with_the_default_settings_and_shrunk(seed):
    report = await fuzz(agent_with(label_printer(broken=True)), seed=seed)
    [crash] = report.crashes
    assert (crash.tool, crash.stage) == ("preview_label", "tool")
    assert crash.error == "LookupError: The font has no such glyph"
    assert crash.place.startswith(__file__) and crash.place.endswith("in preview_label")
    assert "\U0001f300" <= crash.arguments["greeting"] <= "\U0001faff"
    assert len(crash.arguments["greeting"]) == 1
    assert not report.passed


async def test_an_optional_field_deep_in_a_list_is_tried_whatever_chance_draws():
    class Line(BaseModel):
        note: str | None = None

    @tool(effect="read")
    def preview(lines: list[Line] | None = None) -> int:
        return sum(len((line.note or "").encode("latin-1")) for line in lines or ())

    [crash] = (await fuzz(agent_with(preview), examples=1)).crashes
    assert crash.arguments == {"lines": [{"note": "😀"}]}


async def test_the_mended_tool_passes():
    assert (await fuzz(agent_with(label_printer(broken=False)))).passed


async def test_a_crash_behind_a_real_id_is_reached_through_the_cases():
    @tool(effect="read")
    def preview_label(ctx: Context, order_id: OrderId, greeting: str) -> int:
        if (ctx.user, order_id) != ("ann", "ORD-481516"):
            raise ToolError("No such order.")
        return len(greeting.encode("latin-1"))

    blind = await fuzz(agent_with(preview_label), examples=5)
    assert blind.passed and "ok" not in blind.tools[0].outcomes

    cases = [Case(user="ann", messages="A label for ORD-481516, please.", must_call="preview_label")]
    [crash] = (await fuzz(agent_with(preview_label), cases=cases, examples=5)).crashes
    assert (crash.user, crash.arguments["order_id"], len(crash.arguments["greeting"])) == (
        "ann",
        "ORD-481516",
        1,
    )


def inverse(count):
    return 1 / count


@pytest.mark.parametrize("where", ["validator", "guard", "predicate", "summary"])
async def test_a_crash_in_a_check_is_found_though_the_tool_never_runs(where, caplog):
    check = {
        name: inverse if name == where else bool for name in ("validator", "guard", "predicate", "summary")
    }
    ran = []

    @tool(
        effect="write",
        approval=lambda ctx, arguments: check["predicate"](arguments["count"]) or True,
        summary=lambda arguments: str(check["summary"](arguments["count"])),
    )
    def restock(count: Annotated[int, AfterValidator(lambda n: [check["validator"](n), n][1])]) -> None:
        ran.append(count)

    agent = agent_with(restock, guards=[lambda ctx, call: check["guard"](call.arguments["count"]) or True])
    [crash] = (await fuzz(agent, examples=4)).crashes
    assert (crash.stage, crash.arguments) == ("check", {"count": 0})
    assert crash.error.startswith("ZeroDivisionError") and crash.place.endswith("in inverse")
    assert ran == []
    logging.getLogger("toolrail").error("afterwards")
    assert [record.message for record in caplog.records if record.name == "toolrail"] == ["afterwards"]


async def test_a_broken_contract_and_two_crashes_are_each_reported_once():
    class Quote(BaseModel):
        cents: Annotated[int, Field(ge=0)]

    @tool(effect="read")
    def quote(counts: list[int]) -> Quote:
        return {"cents": counts[0] // len(counts) + 0 // (counts[0] != 0)}

    crashes = (await fuzz(agent_with(quote), examples=10)).crashes
    assert sorted((c.stage, c.error.split()[0], c.arguments["counts"]) for c in crashes) == [
        ("result", "`cents`", [-1]),
        ("tool", "IndexError:", []),
        ("tool", "ZeroDivisionError:", [0]),
    ]


@pytest.mark.parametrize("error", [ToolError("No."), TransientError("Later."), ConnectionError()])
async def test_a_refusal_or_an_outage_is_no_crash(error):
    @tool(effect="read")
    def check(flag: bool) -> None:
        raise error

    report = await fuzz(agent_with(check))
    assert report.passed and report.tools[0].admitted == 2


async def test_a_hang_is_reported_once():
    release, calls = threading.Event(), []

    @tool(effect="read", timeout=0.05)
    def wait(count: int) -> None:
        calls.append(count)
        release.wait()

    [crash] = (await fuzz(agent_with(wait), examples=5)).crashes
    release.set()
    assert (crash.stage, len(calls)) == ("timeout", 1)


async def test_rates_budgets_and_approvals_keep_no_input_from_its_tool_and_the_count_is_true(tmp_path):
    reached, events = [], []

    @tool(effect="read", rate="1/day", max_calls=1, approval=True)
    def peek(count: Annotated[int, Field(ge=1, le=1000)]) -> None:
        reached.append(count)

    @tool(effect="idempotent")
    def poke(count: int) -> None:
        reached.append("a side effect")

    agent = Agent("shop", tools=[peek, poke], db=tmp_path / "journal.db", on_event=events.append)
    read, write = (await fuzz(agent, examples=15)).tools
    assert (read.intercepted, read.admitted) == (False, len(reached))
    assert read.outcomes.keys() == write.outcomes.keys() == {"ok", "invalid_arguments"}
    assert (min(reached), max(reached)) == (1, 1000)
    assert write.intercepted and write.admitted > 10
    assert events == [] and list(tmp_path.iterdir()) == []


async def test_the_support_agent_survives(tmp_path):
    cases = [Case(user="CUST-00123", messages="Refund ORD-088412", must_call="create_refund")]
    report = await fuzz(build_agent(tmp_path), cases=cases, examples=6)
    assert report.crashes == []
    assert [tool.tool for tool in report.tools if "ok" not in tool.outcomes] == []
    assert not (tmp_path / "toolrail.db").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": ["preview_labels"]}, 'did you mean "preview_label"'),
        ({"examples": 0}, "1 or more"),
        ({"max_usd": 1}, "Name some cases"),
        ({"max_usd": float("nan")}, "above 0"),
    ],
)
async def test_unusable_options_are_refused(options, message):
    with pytest.raises(SetupError, match=message):
        await fuzz(agent_with(label_printer(broken=False)), **options)


async def test_without_hypothesis_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match="needs the 'fuzz' extra"):
        await fuzz(agent_with())


async def test_inputs_get_past_rules_on_history_and_confirmations_and_still_meet_checks():
    def broken(ctx, arguments):
        return 1 / (arguments["euros"] - ctx.data["bad"]) or True

    @tool(
        effect="write",
        confirm=True,
        rules=[Check(broken), After("preview_label"), Check(lambda ctx, a: 1 / 0)],
    )
    def credit(euros: Annotated[int, Field(ge=0, le=3)]) -> None: ...

    agent = agent_with(label_printer(broken=False), credit, rules=[Total("euros", at_most=0)])
    report = await fuzz(agent, tools=["credit"], examples=10, data={"bad": 2})
    assert [(it.stage, it.arguments, it.data) for it in report.crashes] == [
        ("check", {"euros": 2}, '{"bad": 2}')
    ]
    assert report.tools[0].outcomes["ok"] >= 3
