"""The overview's figures agree with the log."""

import contextlib
import html
import re
import threading
from collections import Counter
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from tests.agents import eventually
from tests.journal import test_stored
from tests.server import desk as desks
from tests.server.test_console import words_of
from toolrail import Journal, Limits, ModelError, tool
from toolrail.journal.log.totals import Total
from toolrail.journal.queries.measures import CallCount, Measures, Spend
from toolrail.journal.store import Store
from toolrail.rules import Total as AtMost
from toolrail.server.console import wording
from toolrail.server.console.figures import Period, figures
from toolrail.testing import Call, FakeClaude, Fault


async def follow(client, page, text):
    address = re.search(rf'href="([^"]+)">{re.escape(text)}', page.text)[1]
    return words_of(await client.get(html.unescape(address)))


async def test_paused_runs_late_results_estimates_rules_and_waits_are_counted(
    serve, tmp_path, db, quick_retries
):
    release = threading.Event()

    @tool(effect="write", timeout=0.1)
    def send() -> str:
        """Answers late."""
        release.wait(60)
        return "sent"

    script = [
        *(Call("send"), "Checking.", "It was sent."),
        *(Fault.cut("Lost"), Call("refund", {"amount": "500", "note": "a"}), "No."),
        *(Call("refund", {"amount": "5", "note": "b"}), "Waiting.", "Denied."),
        *(Call("refuse", {"text": "x"}), Fault.status(401)),
    ]
    refund = desks.refund.replace(rules=[AtMost("amount", at_most=100, name="Cap of 100%")])
    agent = desks.build(tmp_path, db=db, script=script, tools=[send, refund, desks.refuse])
    await agent.run("Send", conversation="late")
    release.set()
    await eventually(lambda: not agent.journal.approvals())
    await agent.resume("late")
    await agent.run("Too much", conversation="lost")
    await agent.deny((await agent.run("A little")).approvals[0].id, by="rita")
    with contextlib.suppress(ModelError):
        await agent.run("Look", conversation="paused")
    client, _ = await (await serve(agent)).signed_in("reviewer")

    page = await client.get("/overview")
    spent = wording.dollars(sum(record.cost for record in agent.journal.conversations()))
    for figure in (
        f"Runs 6 1 paused Spend {spent}",
        "Requests to Claude 11 2 failed",
        "1 run The API key",
        "refuse 100% of 1 send 0% of 1",
        "median of 1 decision ;",
        "Cap of 100% 1 refused",
    ):
        assert figure in words_of(page)
    assert all(float(width) <= 100 for width in re.findall(r'width="([\d.]+)%"', page.text))
    estimate = re.search(r">(\S+ of it is estimated)", page.text)[1]
    assert re.search(r"estimated lost 3 1 0 \S+ \S+$", await follow(client, page, estimate))
    assert re.search("1 call: refused by Cap of 100% .* Vetoed", await follow(client, page, "Cap of 100%"))
    assert re.search("Runs 1 run .* Look The API key .* Unfinished", await follow(client, page, "1 paused"))
    assert re.search("1 decision on .* Denied by rita", await follow(client, page, "1 decision"))
    before = words_of(page)
    agent.journal.erase(before=datetime.now(UTC), force=True)
    after = words_of(await client.get("/overview"))
    assert re.sub("The error has been erased.*?[.] ", "", after) == re.sub(
        "The API key.*?credentials. ", "", before
    )
    assert "Runs 1 run" in await follow(client, page, "1 paused")
    assert "1 call: refused by Cap of 100%" in await follow(client, page, "Cap of 100%")
    assert "Nothing happened" in words_of(await client.get("/overview?first=2024-01-01&last=2024-12-31"))


async def test_a_model_with_no_price_is_not_free(serve, tmp_path):
    client = FakeClaude(["Hi."], check=False).client()
    agent = desks.build(tmp_path, client=client, model="our-own-model", limits=Limits(usd=None))
    await agent.run("Hello")
    client, _ = await (await serve(agent)).signed_in("reviewer")
    assert "Spend unpriced 1 request with no known price" in words_of(await client.get("/overview"))


def test_figures_add_up_the_days():
    tokens = {"input_tokens": 100, "cache_write_tokens": 100, "cache_read_tokens": 600, "output_tokens": 999}
    measures = Measures(
        spend={date(2026, 3, 1): Spend(1, 250_000_000), date(2026, 3, 3): Spend(1, 500_000_000)},
        calls=[
            CallCount("lookup", "ok", 16, 18),
            CallCount("lookup", "timeout", 1054, 2),
            CallCount("lookup", "invalid_arguments", None, 5),
            CallCount("refund", "denied", None, 1),
        ],
        broken={},
        totals=[Total("2026-03-03", "tokens", "", kind, number) for kind, number in tokens.items()],
        unfinished=[],
        waits=[("approved", 30.2), ("denied", 4000), ("expired", None), ("approved", 90)],
    )
    found = figures([measures], Period(date(2026, 3, 1), date(2026, 3, 3)))
    assert [(day.dollars, day.cache_share) for day in found.bars] == [(0.25, None), (0, None), (0.5, 0.75)]
    assert found.spend_axis == pytest.approx(0.6)
    [(name, lookup)] = found.tools.items()
    assert (name, lookup.error_rate, lookup.latency_ms.median) == ("lookup", 0.1, 16)
    assert wording.duration(lookup.latency_ms.p95) == "1,054 ms"
    assert [wording.span(it) for it in (found.wait_seconds.median, found.wait_seconds.p95)] == [
        "1 min 30 s",
        "1 h 6 min",
    ]


def test_the_runs_of_a_released_journal_are_listed_as_they_were_counted(db, monkeypatch):
    test_stored.restore(Path(test_stored.__file__).with_name("stored") / "0003.jsonl", db, monkeypatch)
    store, always = (
        Store(Journal(db, create=True)),
        [datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2999)],
    )
    counted = figures([store.measures("support", *always)], Period(*(it.date() for it in always))).runs
    _, listed = store.runs("support", *always, status="", error="", limit=1000)
    counted["completed"] -= 1  # that conversation was erased before runs were listed
    assert Counter(run.status for run in listed) == counted
    store.journal.close()
