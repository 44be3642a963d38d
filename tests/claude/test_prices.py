import dataclasses
from decimal import Decimal

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolrail import Price, SetupError, Usage
from toolrail.claude import Prices
from toolrail.claude.usage import usage_from_api

SONNET, HAIKU = "claude-sonnet-5-6", "claude-haiku-5-5"
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
LIST = Prices(None)


@pytest.mark.parametrize("price", [Price(3, 15), Price(3.0, "15", 0.3, 3.75, 6), {"input": 3, "output": 15}])
def test_each_cache_write_is_charged_once_at_its_own_rate(price):
    usage = usage_from_api(
        {
            "input_tokens": 10,
            "cache_creation_input_tokens": 3000,
            "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000},
            "cache_read_input_tokens": 10_000,
            "output_tokens": 100,
        }
    )
    assert Prices({SONNET: price}).cost(SONNET, usage) == Decimal("0.02028")
    assert (usage + usage).total_tokens == 26_220
    assert Usage(**dataclasses.asdict(usage)) == usage


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        (SONNET, {"input_tokens": 1000, "output_tokens": 100, "cache_creation": None}, "0.003"),
        (SONNET, {"input_tokens": 1000, "inference_geo": "us"}, "0.0022"),
        (SONNET, {"server_tool_use": {"web_search_requests": 3}}, "0.03"),
        (f"global.anthropic.{SONNET}", {"input_tokens": 1000}, "0.002"),
        (f"eu.anthropic.{SONNET}-v1:0", {"input_tokens": 1000}, "0.0022"),
        ("claude-opus-5-5", {"output_tokens": 1000, "speed": "fast"}, "0.04"),
        (HAIKU, {"input_tokens": 100_000}, "0.01"),
        (HAIKU, {"input_tokens": 1, "cache_read_input_tokens": 100_000, "output_tokens": 2}, "0.0050055"),
        (HAIKU, {"input_tokens": 1, "iterations": [{"input_tokens": 60_000}] * 2}, "0.012"),
        (
            SONNET,
            {"iterations": [{"input_tokens": 1000}, {"input_tokens": 1000, "model": "claude-opus-5-6"}]},
            "0.006",
        ),
    ],
)
def test_cost(model, usage, dollars):
    assert LIST.cost(model, usage_from_api(usage)) == Decimal(dollars)


@pytest.mark.parametrize("read", [1000, 150_000, 300_000])
@pytest.mark.parametrize(
    "model",
    [
        HAIKU,
        "claude-fable-5-2",
        "claude-opus-5-5",
        "claude-sonnet-5-5",
        "claude-sonnet-4-6",
        "claude-sonnet-4-5",
    ],
)
def test_costs_agree_with_genai_prices(model, read):
    theirs = genai_prices.Usage(
        input_tokens=read + 37, cache_read_tokens=read, cache_write_tokens=30, output_tokens=11
    )
    expected = genai_prices.calc_price(theirs, model, provider_id="anthropic").total_price
    assert LIST.cost(model, Usage(7, 11, read, 30)) == expected


@pytest.mark.parametrize("model", ["smollm2", "claude-sonnet-5-7", "claude-opus-4-9", "claude-fable-5-3"])
def test_an_unknown_model_does_not_borrow_a_relatives_price(model):
    assert (LIST.known(model), LIST.cost(model, Usage(1)), LIST.ceiling(model, 1, {})) == (False, None, None)
    assert Prices({model: Price(0, 0)}).cost(model, Usage(1)) == 0


@pytest.mark.parametrize(
    ("extra", "prefix", "prompt", "token"),
    [
        ({}, [], "0.0025", "0.00001"),
        (HOUR, [], "0.004", "0.00001"),
        ({}, [HOUR], "0.004", "0.00001"),
        ({"fallbacks": [{"model": "claude-opus-5-6"}]}, [], "0.0075", "0.00003"),
    ],
)
def test_ceiling(extra, prefix, prompt, token):
    assert LIST.ceiling(SONNET, 1000, extra, prefix) == (Decimal(prompt), Decimal(token))


@given(
    model=st.sampled_from([SONNET, HAIKU, "claude-sonnet-4-5", f"us.anthropic.{HAIKU}"]),
    counts=st.tuples(*[st.integers(0, 90_000)] * 5),
    slack=st.integers(0, 50_000),
    extra=st.fixed_dictionaries({}, optional={"speed": st.just("fast"), "inference_geo": st.just("us")}),
)
def test_no_response_costs_more_than_its_ceiling(model, counts, slack, extra):
    plain, output, read, short, long = counts
    written = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
    reported = {"input_tokens": plain, "output_tokens": output, "cache_read_input_tokens": read}
    usage = usage_from_api(reported | extra | {"cache_creation": written})
    prompt, token = LIST.ceiling(model, usage.prompt_tokens + slack, extra | (HOUR if long else {}))
    assert LIST.cost(model, usage) <= prompt + token * output


@pytest.mark.parametrize(
    "price",
    [{"input": -1, "output": 1}, {"input": "$2", "output": 1}, {"input": 1, "output": "nan"}, {"in": 1}, 3],
)
def test_a_bad_price_is_refused(price):
    with pytest.raises(SetupError, match="dollars per million tokens"):
        Prices({"m": price})
