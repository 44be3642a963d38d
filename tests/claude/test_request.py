import copy
import itertools

import pytest

from toolrail import SetupError
from toolrail.claude import build_request, can_force, check_settings, profile

SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 8000}}


def text(words="Hi", mark=None):
    return {"type": "text", "text": words} | ({"cache_control": mark} if mark else {})


def tool(name="a", mark=None, **fields):
    return {"name": name, "input_schema": {"type": "object"}, **fields} | (
        {"cache_control": mark} if mark else {}
    )


def history(turns=0, calls=2):
    messages = [{"role": "user", "content": [text()]}]
    for turn in range(turns):
        ids = [f"t{turn}_{call}" for call in range(calls)]
        uses = [{"type": "tool_use", "id": id, "name": "a", "input": {"z": 1, "a": 2}} for id in ids]
        messages.append({"role": "assistant", "content": [{"type": "thinking", "thinking": ""}, *uses]})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id} for id in ids]}
        )
    return messages


def build(**given):
    usual = {"system": [], "tools": [], "messages": history(), "max_tokens": 16_000, "extra": {}}
    return build_request(**{"model": "claude-sonnet-5-6", **usual, **given})


def check(model="claude-sonnet-5-6", **given):
    check_settings(model, **{"system": [], "effort": None, "max_tokens": 16_000, "extra": {}, **given})


def blocks(request):
    history = [block for message in request["messages"] for block in message["content"]]
    return [*request.get("tools", []), *request.get("system", []), *history]


def marks(request):
    return {i: block["cache_control"] for i, block in enumerate(blocks(request)) if "cache_control" in block}


@pytest.mark.parametrize(
    "model",
    [
        "claude-haiku-4-5-20251001",
        "claude-haiku-4-5@20251001",
        "anthropic.claude-haiku-4-5",
        "us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-haiku-4-5-20251001-v1:0",
    ],
)
def test_platform_ids_find_their_model(model):
    found = profile(model)
    assert (found.forcing, found.max_output, found.context, found.effort) == (True, 64_000, 200_000, False)


@pytest.mark.parametrize(
    ("model", "extra", "allowed"),
    [
        ("claude-haiku-5-5", None, True),
        ("claude-sonnet-5", {}, True),
        ("claude-sonnet-5-6", {}, False),
        ("claude-sonnet-5-7", {}, False),
        ("smollm2", {}, False),
        ("claude-sonnet-4-6", {"thinking": {"type": "adaptive"}}, True),
        ("claude-sonnet-4-6", BUDGET, False),
        ("claude-sonnet-4-6", {"extra_body": BUDGET}, False),
    ],
)
def test_forcing(model, extra, allowed):
    assert can_force(model, extra) == allowed


def test_a_bare_request_holds_nothing_empty():
    assert build(tool_choice={"type": "none"}, max_tokens=500_000, extra={"thinking": None}) == {
        "model": "claude-sonnet-5-6",
        "max_tokens": 128_000,
        "messages": [{"role": "user", "content": [text(mark=SHORT)]}],
    }


def test_extra_fields_are_merged_and_left_unchanged():
    extra = {"betas": ["b"], "output_config": {"task_budget": 1}, "extra_body": {"novel": 2}}
    before = copy.deepcopy(extra)
    request = build(extra=extra, effort="low", output_schema={"type": "object"})
    format = {"type": "json_schema", "schema": {"type": "object"}}
    assert request["output_config"] == {"task_budget": 1, "effort": "low", "format": format}
    assert (request["betas"], request["novel"], extra) == (["b"], 2, before)


def test_effort_is_left_out_where_there_is_none():
    assert "output_config" not in build(model="claude-haiku-4-5", effort="low")


@pytest.mark.parametrize(("max_tokens", "budget"), [(8001, 8000), (8000, 4000), (2048, 1024), (2047, None)])
def test_a_thinking_budget_stays_below_a_clipped_max_tokens(max_tokens, budget):
    request = build(model="claude-haiku-4-5", max_tokens=max_tokens, extra=BUDGET)
    assert request.get("thinking") == (budget and {"type": "enabled", "budget_tokens": budget})


def test_tools_system_and_history_are_marked():
    request = build(
        tools=[tool(), tool("b", defer_loading=True)], system=[text(), text()], messages=history(1)
    )
    assert marks(request) == {0: SHORT, 3: SHORT, 9: SHORT}


def test_no_mark_lands_on_thinking_or_blank_text():
    content = [text("a"), text(" "), {"type": "redacted_thinking", "data": "x"}, {"type": "novel"}]
    assert marks(build(messages=[*history(), {"role": "assistant", "content": content}])) == {1: SHORT}


@pytest.mark.parametrize("calls", [1, 8, 9, 10, 40])
def test_the_previous_requests_cache_entry_is_within_reach(calls):
    first, second = (build(tools=[tool()], system=[text()], messages=history(n, calls)) for n in (3, 4))
    assert any(0 <= position - max(marks(first)) < 20 for position in marks(second))


@pytest.mark.parametrize("calls", [2, 30])
def test_any_legal_marks_of_the_callers_give_a_legal_request(calls):
    legal = 0
    for chosen in itertools.product([None, SHORT, LONG], repeat=5):
        given = {
            "tools": [tool("a", chosen[0]), tool("b", chosen[1])],
            "system": [text(mark=chosen[2]), text(mark=chosen[3])],
            "extra": {"cache_control": chosen[4]},
        }
        theirs = [mark == LONG for mark in chosen if mark]
        if len(theirs) > 4 or theirs != sorted(theirs, reverse=True):
            with pytest.raises(SetupError, match="cache_control"):
                check(**given)
            continue
        given["messages"] = history(10, calls)
        before = copy.deepcopy(given)
        request = build(**given)
        placed, tail = marks(request), len(blocks(request)) - 1
        lifetimes = [mark == LONG for mark in placed.values()]
        assert len(placed) <= 4
        assert lifetimes == sorted(lifetimes, reverse=True)
        assert all(placed[i] == mark for i, mark in zip([0, 1, 2, 3, tail], chosen, strict=True) if mark)
        assert tail in placed or all(chosen[:4])
        assert "cache_control" not in request
        assert given == before
        legal += 1
    assert legal == 106


@pytest.mark.parametrize(
    ("given", "words"),
    [
        *(
            ({"extra": extra}, name)
            for name in (
                "model",
                "messages",
                "system",
                "tools",
                "tool_choice",
                "max_tokens",
                "stream",
                "top_k",
            )
            for extra in ({name: 1}, {"extra_body": {name: 1}})
        ),
        ({"extra": {"temperature": 1}}, "refuses it on every model"),
        ({"extra": {"extra_body": {"output_config": {"format": {}}}}}, "output="),
        ({"extra": BUDGET}, "effort="),
        ({"extra": BUDGET, "model": "claude-haiku-4-5", "max_tokens": 8000}, "below max_tokens"),
        ({"extra": {"thinking": {"type": "disabled"}}}, "'adaptive'"),
        (
            {"extra": {"thinking": {"type": "disabled"}}, "model": "claude-haiku-5-5", "effort": "max"},
            "must think",
        ),
        ({"extra": {"thinking": True}}, "Give a dict"),
        ({"extra": {"betas": "one"}}, "list of names"),
        ({"extra": {"metadata": {"a": object()}}}, "plain JSON"),
        ({"extra": {"cache_control": True}}, "ephemeral"),
        ({"extra": {"fallbacks": [{"model": "m", "max_tokens": 9}]}}, "its own max_tokens"),
        ({"extra": ["speed"]}, "dicts of API fields"),
        ({"effort": "hard"}, "low, medium"),
        ({"effort": "xhigh", "model": "claude-sonnet-4-6"}, "no effort 'xhigh'"),
        ({"max_tokens": 0}, "above 0"),
        ({"model": ""}, "Name one"),
        ({"system": [text("")]}, "non-empty"),
        ({"tools": [tool(mark=SHORT, defer_loading=True)]}, "deferred"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(given, words):
    with pytest.raises(SetupError, match=words):
        check(**given)
