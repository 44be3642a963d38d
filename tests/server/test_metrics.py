"""`GET /metrics`, and the manual's alerts, checked by Prometheus's own tool."""

import asyncio
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from tests.agents import eventually
from tests.server import counter
from tests.server.serving import figure
from toolrail import Limits, ModelError, Money, Quote, tool
from toolrail.internals import settings_of
from toolrail.testing import Call

MANUAL = Path(__file__).parents[2] / "docs" / "going-live.md"


@tool(effect="write", quote=lambda ctx, given: Quote("A voucher", pays=Money(given["euros"], "EUR")))
def voucher(euros: str) -> str:
    """Gives a voucher."""
    return "given"


def answer(request):
    word, _, rest = request["messages"][-1]["content"][-1].get("text", "").partition(" ")
    steps = {"voucher": Call("voucher", {"euros": rest}), "invent": Call(rest, {})}
    return steps.get(word) or counter.answer(request)


def build(folder, **settings):
    tools = [*settings_of(counter.build(folder)).tools, voucher]
    return counter.build(folder, script=answer, tools=tools, **settings)


@pytest.fixture
def scraper(serve, tokens):
    """Serves an agent, and gives a function that reads its metrics."""

    async def start(agent):
        client = (await serve(agent)).client(tokens.add("prometheus", "auditor"))

        async def scrape():
            response = await client.get("/metrics")
            assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
            return response.text

        return scrape

    return start


async def test_metrics_count_what_other_processes_did_and_name_nobody(scraper, tmp_path, db, monkeypatch):
    scrape = await scraper(build(tmp_path, db=db, limits=Limits(usd_per_day=50)))
    said = ["refund it", "ask refund more", "email it", "redirect home", "export", "human"]
    said += ["voucher 0.10", "voucher 0.20", "invent erika_muster"]
    async with build(tmp_path, db=db) as elsewhere:
        results = [await elsewhere.run(it, user="erika", conversation=f"erika-{it}") for it in said]
        with pytest.raises(ModelError):
            await elsewhere.run("fail", user="erika")
        await elsewhere.record("voucher", {"euros": "7"}, by="erika", pays=Money(7, "EUR"))
        elsewhere.journal.pause(tool="voucher", by="erika")
        elsewhere.journal.pause(agent="another", by="erika")
        text = await scrape()

    waiting = {"approval": 2, "doubt": 1, "confirmation": 1, "deferred_call": 2, "handover": 1, "delivery": 0}
    assert {kind: figure(text, "waiting", kind=kind) for kind in waiting} == waiting
    assert figure(text, "recent_calls", tool="voucher", outcome="ok") == 2
    assert figure(text, "recent_calls", tool="", outcome="unknown_tool") == 1
    slowest = max(it.latency_ms for it in elsewhere.journal.calls(tool="voucher"))
    assert figure(text, "recent_latency_p95_seconds", tool="voucher") == pytest.approx(
        slowest / 1000, abs=1e-3
    )
    assert figure(text, "recent_requests", result="failed") == 1
    assert figure(text, "stalled_runs", cause="authentication") == 1
    assert figure(text, "spent_today_usd") == float(sum(it.cost for it in results))
    assert figure(text, "ceiling_usd") == 50
    assert figure(text, "money_today", tool="voucher", state="done", direction="pays", currency="EUR") == 7.3
    assert (figure(text, "paused", tool="voucher"), figure(text, "paused", tool="")) == (1, 0)
    assert not re.search("erika|another|call_[0-9a-f]{9}", text)

    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 1000)
    later = await scrape()
    assert figure(later, "oldest_waiting_seconds", kind="doubt") > 1000
    assert figure(later, "recent_requests", result="ok") == 0 and "toolrail_recent_calls{" not in later


async def test_the_manuals_alerts_fire_on_real_metrics_and_only_in_trouble(
    scraper, tmp_path, desk, unavailable, monkeypatch
):
    if not (promtool := os.environ.get("TOOLRAIL_TEST_PROMTOOL")):
        unavailable("TOOLRAIL_TEST_PROMTOOL does not name Prometheus's promtool")

    def down(delivery):
        raise ConnectionError

    scrape = await scraper(build(tmp_path, limits=Limits(usd_per_day=0.000001)))
    well = await scrape()
    async with build(tmp_path, deliver=[down]) as elsewhere:
        await elsewhere.run("email it")
        stuck = asyncio.create_task(elsewhere.run("ship"))
        await eventually(lambda: desk.ledger)
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 1000)
        await elsewhere.run("Hello")
        for _ in range(5):
            with pytest.raises(ModelError):
                await elsewhere.run("fail")
        ill = await scrape()
        desk.release()
        await stuck

    rules = re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    alerts = re.findall(r"alert: (\w+)", rules)

    def case(text, up, firing):
        lines = [it.rpartition(" ") for it in text.splitlines() if not it.startswith("#")]
        series = {name: f"{float(value):f}" for name, _, value in lines} | {'up{job="toolrail"}': up}
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": f"{value}+0x10"} for name, value in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "10m", "exp_samples": expected}],
        }

    (tmp_path / "rules.yml").write_text(rules)
    cases = {"rule_files": ["rules.yml"], "tests": [case(well, 1, []), case(ill, 0, alerts)]}
    (tmp_path / "cases.yml").write_text(yaml.safe_dump(cases))
    for command in ("check metrics", "test rules cases.yml"):
        ran = subprocess.run(
            [promtool, *command.split()], input=ill, cwd=tmp_path, text=True, capture_output=True
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
    assert len(alerts) == 6
