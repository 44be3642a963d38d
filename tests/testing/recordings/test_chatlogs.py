import json

import pytest

from tests.testing.recordings.shop import shop
from toolrail import Agent, SetupError, Tool
from toolrail.privacy import Redactor
from toolrail.testing.recordings import replay
from toolrail.testing.recordings.chatlogs import import_file


def asks(*calls):
    functions = [{"id": id, "function": {"name": name, "arguments": raw}} for id, name, raw in calls]
    return {"role": "assistant", "content": None, "tool_calls": functions}


def answers(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


HELLO = {"role": "user", "content": "Write to kim@home.test"}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": "How can I help?"},
    HELLO,
    {"role": "user", "content": [{"type": "text", "text": "Now"}, {"type": "image_url", "image_url": {}}]},
    asks(
        ("a", "send_email", '{"to": "kim@home.test", "body": "Hi"}'),
        ("b", "create_ticket", '{"customer_id": "cus_0001", "summary": "x"}'),
    ),
    answers("b", '{"ticket": "T-1"}'),
    answers("a", "Error: the mailbox is full"),
    asks(("a", "send_email", '{"to": ')),
    answers("a", "bad JSON"),
    {"role": "assistant", "content": "It failed."},
    {"role": "user", "content": "Look it up"},
    {
        "role": "assistant",
        "function_call": {"name": "lookup_order", "arguments": '{"order_id": "ORD-000001"}'},
    },
]


def imported(tmp_path, text):
    (tmp_path / "log.json").write_text(text)
    return [recording for _, recording in import_file(tmp_path / "log.json", Redactor())]


async def test_a_chat_log_imports_without_personal_data_and_replays(tmp_path):
    [recording] = imported(tmp_path, json.dumps({"messages": MESSAGES, "model": "any"}))
    first, last = recording.turns
    assert first.message == "Write to person1@example.com\n\nNow\n[image_url left out]"
    assert first.calls[0].arguments["to"] == "person1@example.com"
    assert [(call.outcome, call.result) for _, call in recording.calls()] == [
        ("error", None),
        ("ok", {"ticket": "T-1"}),
        ("invalid_arguments", None),
        ("running", None),
    ]
    assert (first.status, last.status) == ("completed", None)
    assert recording.history[-1].content == "How can I help?"
    assert await replay(shop(), recording, offline=True) == []


@pytest.mark.parametrize("in_parts", [False, True])
async def test_a_log_in_anthropics_format_imports_and_replays(tmp_path, in_parts):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "tool_use", "id": "a", "name": "send_email", "input": {"to": "kim@home.test", "body": "Hi"}},
        {
            "type": "tool_use",
            "id": "b",
            "name": "create_ticket",
            "input": {"customer_id": "cus_0001", "summary": "x"},
        },
    ]
    results = [
        {
            "type": "tool_result",
            "tool_use_id": "b",
            "content": [{"type": "text", "text": '{"ticket": "T-1"}'}],
        },
        {"type": "tool_result", "tool_use_id": "a", "content": "The mailbox is full", "is_error": True},
    ]
    asked = [{"role": "assistant", "content": it} for it in ([[b] for b in blocks] if in_parts else [blocks])]
    answer = {"role": "assistant", "content": [{"type": "text", "text": "It failed."}]}
    log = {"system": "Be brief.", "messages": [HELLO, *asked, {"role": "user", "content": results}, answer]}
    [recording] = imported(tmp_path, json.dumps(log))
    [turn] = recording.turns
    assert [reply.text for reply in turn.replies] == ["", "It failed."]
    assert turn.calls[0].arguments["to"] == "person1@example.com"
    assert [(call.outcome, call.result) for call in turn.calls] == [
        ("error", None),
        ("ok", {"ticket": "T-1"}),
    ]
    assert await replay(shop(), recording, offline=True) == []


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"messages": [HELLO]}) + "\n\n" + json.dumps([HELLO]) + "\n",
        json.dumps([{"messages": [HELLO]}] * 2, indent=2),
        json.dumps([[HELLO]] * 2),
    ],
)
def test_lines_and_arrays_of_conversations_read_alike(tmp_path, text):
    assert [r.turns[0].message for r in imported(tmp_path, text)] == ["Write to person1@example.com"] * 2


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ({"chat": []}, "`messages` is required"),
        ([{"role": "robot"}], r"`messages\[0\].role` must be"),
        ([HELLO, answers("a", "5")], r"`messages\[1\]` is a result for no call"),
        ([{"role": "system", "content": "Hi"}], "no message from a user"),
        (
            [HELLO, {"role": "assistant", "content": [{"type": "tool_use"}]}],
            "tool_use that cannot.*`name` is required",
        ),
    ],
)
def test_a_bad_log_is_refused_with_its_line(tmp_path, log, cause):
    with pytest.raises(SetupError, match=f"line 2, conversation 2: .*{cause}"):
        imported(tmp_path, json.dumps([HELLO]) + "\n" + json.dumps(log))


@pytest.mark.parametrize("share", [10, pytest.param(1, marks=pytest.mark.long)], ids=["a tenth", "all"])
async def test_the_airline_conversations_import_and_replay(corpus, tmp_path, share):
    logs = corpus("trajectories/tau_airline_gpt4o.jsonl")
    recordings = imported(tmp_path, "\n".join(map(json.dumps, logs)))
    assert (len(recordings), sum(len(list(r.calls())) for r in recordings)) == (200, 1164)

    definitions = [row for row in corpus("trajectories/tau2_tools.jsonl") if row.pop("domain") == "airline"]
    definitions.append({"name": "think", "input_schema": {"type": "object"}})  # called, but never defined
    reads = ("get_", "list_", "search_", "calculate", "think")
    tools = [
        Tool.from_schema(
            d, lambda ctx, arguments: 1 / 0, effect="read" if d["name"].startswith(reads) else "write"
        )
        for d in definitions
    ]
    agent = Agent("airline", tools=tools, db=":memory:")
    found = {}
    for number, recording in list(enumerate(recordings, 1))[::share]:
        if differences := await replay(agent, recording, offline=True, exact=True, lift_limits=True):
            found[number] = list(map(str, differences))
    assert found == {}
