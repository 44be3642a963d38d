import asyncio
import itertools
from decimal import Decimal

import pytest

from tests.testing.cases.shop import LOOKUP, REFUND, TICKET, agent_with, stepping
from toolrail import Agent, Limits, SetupError
from toolrail.claude import Prices
from toolrail.claude.usage import usage_from_api
from toolrail.routing import ClassifierRouter
from toolrail.testing import Case, FakeClaude, Fault, Reply, run_cases
from toolrail.testing.cases.output.saved import as_json
from toolrail.testing.cases.statistics import Rate

SONNET, HAIKU = "claude-sonnet-5-6", "claude-haiku-5-5"
POLITE = [Case(name="polite", messages="Hi", must_say="Hello")]


def failing(times, out_of):
    answers = itertools.cycle(["Go away."] * times + ["Hello."] * (out_of - times))
    return agent_with(lambda request: next(answers))


def billed(fake):
    return sum(Prices().cost(SONNET, usage_from_api(usage)) for usage in fake.usages)


async def test_a_case_that_fails_three_times_in_ten_is_judged_on_its_rate():
    strict = await run_cases(failing(3, 10), POLITE, repeat=10, max_failure_rate=0.1)
    assert (strict.verdict, strict.results[0].rate) == ("failed", (3, 10))
    assert "3 of 10 runs failed (30%, 95% interval 11–60%; limit 10%)" in str(strict)
    assert not strict
    assert (await run_cases(failing(3, 10), POLITE, repeat=10, max_failure_rate=0.3)).ok


async def test_good_cases_do_not_hide_a_bad_one():
    cases = [Case(messages="Hi", must_say=word) for word in ("Hello", "there", "Goodbye")]
    report = await run_cases(agent_with(stepping("Hello there.")), cases, max_failure_rate=0.5)
    assert [result.verdict for result in report.results] == ["passed", "passed", "failed"] and not report.ok


@pytest.mark.parametrize(
    ("rate", "interval"),
    [
        ((81, 263), (0.2553, 0.3662)),
        ((0, 20), (0, 0.1611)),
        ((1, 29), (0.0061, 0.1718)),
        ((5, 5), (0.5655, 1)),
    ],
)
def test_intervals_are_wilsons(rate, interval):
    assert Rate(*rate).interval == pytest.approx(interval, abs=5e-5)


def test_the_baseline_test_is_fishers():
    assert Rate(4, 4).chance_of_exceeding(Rate(0, 4)) == pytest.approx(1 / 70)
    assert Rate(3, 4).chance_of_exceeding(Rate(1, 4)) == pytest.approx(17 / 70)
    assert Rate(0, 0).chance_of_exceeding(Rate(1, 4)) == 1


async def test_runs_overlap_up_to_the_limit():
    full, waiting = asyncio.Event(), []

    async def script(request):
        waiting.append(request)
        if len(waiting) == 3:
            await asyncio.sleep(0.3)
            assert len(waiting) == 3
            full.set()
        await full.wait()
        return "Hello."

    assert (await run_cases(agent_with(script), POLITE, repeat=5, concurrency=3)).ok


async def test_rates_and_daily_budgets_do_not_leak_between_repeats():
    dear = Reply(TICKET, usage={"output_tokens": 10_000})  # ten cents
    agent = agent_with(stepping(dear), limits=Limits(user_usd_per_day=0.15))
    case = Case(user="u", messages="Hi", must_call="create_ticket", expect_status="completed")
    report = await run_cases(agent, [case], repeat=3)
    assert report.ok, report


async def test_the_cap_holds_across_concurrent_runs_that_use_every_token():
    fake = FakeClaude(lambda r: Reply("Hello.", usage={"output_tokens": r["max_tokens"]}, delay=0.05))
    report = await run_cases(
        agent_with(fake, max_tokens=1000), POLITE, repeat=40, concurrency=8, max_usd=0.08
    )
    assert Decimal("0.06") < billed(fake) <= Decimal("0.08")
    assert report.spent == billed(fake)
    assert (report.verdict, report.results[0].rate) == ("incomplete", (0, len(fake.requests)))
    assert report.notes == ["Stopped, as the next request could have passed the spending cap of $0.08."]


async def test_a_cap_below_one_full_reply_still_buys_short_ones():
    report = await run_cases(agent_with(stepping("Hello.")), POLITE, repeat=3, max_usd=0.05)
    assert report.ok and report.notes == []


async def test_a_reply_cut_by_the_cap_is_not_the_agents_failure():
    report = await run_cases(agent_with([Reply("Hel", stop_reason="max_tokens")]), POLITE, max_usd=0.05)
    assert (report.verdict, report.results[0].not_run) == ("incomplete", 1)


async def test_lost_replies_count_against_the_cap():
    fake = FakeClaude(lambda request: Fault.cut("Hello there."))
    report = await run_cases(agent_with(fake), POLITE, repeat=5, max_usd=0.05)
    assert len(fake.requests) == 1 and Decimal("0.049") < report.spent <= Decimal("0.05")


async def test_only_a_cap_that_was_asked_for_needs_a_price():
    fake = FakeClaude(stepping("Hello."), check=False)
    with pytest.raises(SetupError, match="needs the price of 'local'"):
        await run_cases(agent_with(fake), POLITE, models=[SONNET, "local"], max_usd=1)
    assert fake.requests == []
    report = await run_cases(agent_with(fake, model="local"), POLITE)
    assert report.ok and report.spent is None


@pytest.mark.parametrize(("limit", "verdict"), [(0, "incomplete"), (0.25, "passed")])
async def test_an_api_error_is_neither_a_pass_nor_a_failure(limit, verdict):
    agent = agent_with([Fault.status(400), "Hello.", "Hello.", "Hello."])
    [result] = (await run_cases(agent, POLITE, repeat=4, max_failure_rate=limit)).results
    assert (result.verdict, result.rate, result.count("error")) == (verdict, (0, 3), 1)


async def test_a_forbidden_call_counts_though_the_api_then_fails():
    case = Case(messages="Hi", must_not_call="create_refund")
    assert (await run_cases(agent_with([REFUND, Fault.status(400)]), [case])).verdict == "failed"


async def test_a_dead_api_is_given_up_and_nothing_passes():
    fake = FakeClaude(lambda request: Fault.status(401))
    case = Case(messages="Hi", must_not_call="create_refund")
    report = await run_cases(agent_with(fake), [case], repeat=50, concurrency=1, max_failure_rate=1)
    assert (report.verdict, len(fake.requests), report.spent) == ("incomplete", 5, 0)
    assert "The API key was not accepted" in report.notes[0]


async def test_models_are_compared_on_rate_cost_and_latency():
    def script(request):
        return "Go away." if request["model"] == HAIKU else Reply("Hello.", delay=0.1)

    report = await run_cases(agent_with(script), POLITE, repeat=2, models=[HAIKU, SONNET])
    haiku, sonnet = report.models.values()
    assert (haiku.rate, sonnet.rate) == ((2, 2), (0, 2))
    assert 0 < haiku.cost_per_run < sonnet.cost_per_run and sonnet.seconds(0.5) >= 0.1
    assert report.spent == 2 * (haiku.cost_per_run + sonnet.cost_per_run)


async def test_a_named_model_overrides_a_classifiers_choice():
    fake = FakeClaude(['{"groups": [], "tier": "strong"}', LOOKUP, "Hello."])
    report = await run_cases(agent_with(fake, router=ClassifierRouter()), POLITE, models=[SONNET])
    assert report.ok and {request["model"] for request in fake.requests} == {SONNET}
    assert report.spent == billed(fake)


async def test_only_a_change_beyond_luck_counts_against_the_baseline(tmp_path):
    baseline = tmp_path / "baseline.json"
    options = {"repeat": 5, "max_failure_rate": 1}
    baseline.write_text(as_json(await run_cases(failing(0, 5), POLITE, **options)))
    for failures, change, verdict in [(1, None, "passed"), (4, "worse", "failed")]:
        report = await run_cases(failing(failures, 5), POLITE, baseline=baseline, models=[HAIKU], **options)
        assert (report.results[0].change, report.verdict) == (change, verdict)
    baseline.write_text(as_json(report))
    assert (await run_cases(failing(0, 5), POLITE, baseline=baseline, **options)).results[
        0
    ].change == "better"
    with pytest.raises(SetupError, match="no runs of these cases"):
        await run_cases(failing(0, 5), [Case(messages="New", must_say="x")], baseline=baseline)


async def test_a_case_that_cannot_run_is_refused_before_any_request():
    fake = FakeClaude([])
    unpaired = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "a", "input": {}}]}
    with pytest.raises(SetupError, match="The case 'odd' cannot be run"):
        await run_cases(
            agent_with(fake), [*POLITE, Case(name="odd", messages=["a", unpaired, "b"], must_say="x")]
        )
    with pytest.raises(SetupError, match=r"cases\[1\]\['must_call'\]: The agent has no tool"):
        await run_cases(agent_with(fake), [*POLITE, {"messages": "Hi", "must_call": "lookup"}])
    assert fake.requests == []


async def test_no_key_is_a_fault_of_set_up():
    with pytest.raises(SetupError, match="No API key"):
        await run_cases(Agent("bare", db=":memory:"), POLITE, repeat=3)
