import json
import subprocess
import sys

import anthropic
import pytest

from toolrail.testing import Call, FakeClaude, Reply

SCHEMA = {"type": "object"}
ROUNDS = (1, 3, 5)  # where Claude's messages are


async def extend(fake, request):
    reply = (await fake.client().messages.create(**request)).to_dict()["content"]
    parts = [{"type": "tool_reference", "tool_name": "loaded"}]
    result = {"type": "tool_result", "tool_use_id": reply[-1]["id"], "content": parts}
    request["messages"] += [{"role": "assistant", "content": reply}, {"role": "user", "content": [result]}]


def new_fake(**options):
    return FakeClaude(lambda request: Call("find", {"zone": 1, "id": 2}), thinking=True, **options)


@pytest.fixture
async def history():
    """Three rounds of thinking and a call, each answered by a different FakeClaude."""
    request = {
        "model": "claude-sonnet-5-6",
        "max_tokens": 100,
        "system": "Help.",
        "tools": [
            {"name": "find", "input_schema": SCHEMA},
            {"name": "loaded", "input_schema": SCHEMA, "defer_loading": True},
        ],
        "messages": [{"role": "user", "content": "hi"}],
    }
    for check in (True, False, True):
        await extend(new_fake(check=check), request)
    return request


def block(request, message, index=-1):
    return request["messages"][message]["content"][index]


def strip(request, *messages):
    return [request["messages"][i]["content"].pop(0) for i in messages]


SAFE = {
    "appending": lambda r: r["messages"].append({"role": "user", "content": "more"}),
    "tool_choice": lambda r: r.update(tool_choice={"type": "none"}),
    "effort and max_tokens": lambda r: r.update(output_config={"effort": "high"}, max_tokens=7),
    "another model": lambda r: r.update(model="claude-opus-5-6"),
    "a cache mark": lambda r: block(r, 2).update(cache_control={"type": "ephemeral"}),
    "a string as a block": lambda r: r.update(system=[{"text": "Help.", "type": "text"}]),
    "key order": lambda r: block(r, 1).update(input={"id": 2, "zone": 1}),
    "a new deferred tool": lambda r: r["tools"].insert(0, {**r["tools"][1], "name": "new"}),
    "thinking removed from the start": lambda r: strip(r, 1),
    "thinking removed from the end": lambda r: strip(r, 5),
    "all thinking removed, and a new system": lambda r: (strip(r, *ROUNDS), r.update(system="New.")),
    "a model that does not bind": lambda r: r.update(model="claude-sonnet-4-6", system="New."),
    "drop_block": lambda r: r.update(
        system="New.",
        thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
    ),
}
BREAKING = {
    "system": lambda r: r.update(system="Help. It is 12:00."),
    "a tool added": lambda r: r["tools"].append({"name": "new", "input_schema": SCHEMA}),
    "a tool reworded": lambda r: r["tools"][0].update(description="Finds."),
    "a loaded tool reworded": lambda r: r["tools"][1].update(description="Loads."),
    "a message edited": lambda r: r["messages"][0].update(content="ho"),
    "a result edited": lambda r: block(r, 4).update(content="[redacted]"),
    "a call's input edited": lambda r: block(r, 1).update(input={}),
    "a round deleted": lambda r: r["messages"].__delitem__(slice(1, 3)),
    "a reminder injected": lambda r: r["messages"].insert(3, {"role": "user", "content": "Remember."}),
    "thinking removed from the middle": lambda r: strip(r, 3),
}


@pytest.mark.parametrize("change", SAFE.values(), ids=SAFE)
async def test_a_safe_change_is_accepted(history, change):
    change(history)
    fake = new_fake()
    await extend(fake, history)
    await extend(fake, history)
    assert len(fake.requests) == 2


@pytest.mark.parametrize("change", BREAKING.values(), ids=BREAKING)
async def test_a_changed_prefix_is_refused(history, change):
    change(history)
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await extend(new_fake(), history)


@pytest.mark.parametrize("message", [1, 5])
async def test_a_removed_block_cannot_be_put_back(history, message):
    [removed] = strip(history, message)
    await extend(new_fake(), history)
    history["messages"][message]["content"].insert(0, removed)
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await extend(new_fake(), history)


async def test_edited_thinking_is_refused(history):
    block(history, 5, 0)["thinking"] = "something else"
    with pytest.raises(anthropic.BadRequestError, match="it was modified"):
        await extend(new_fake(), history)


async def test_counting_tokens_checks_the_prefix_too(history):
    del history["max_tokens"]
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await new_fake().client().messages.count_tokens(**{**history, "system": "New."})


async def test_raw_blocks_without_a_signature_are_signed_in_order(history):
    raw = [{"type": "redacted_thinking"}, "Well", {"type": "thinking", "thinking": "b"}, Call("find")]
    fake = FakeClaude([Reply(raw, thinking="a"), Call("find")])
    await extend(fake, history)
    await extend(fake, history)
    del history["messages"][7]["content"][1]
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await extend(fake, history)


def test_signatures_hold_in_another_process(history):
    program = """
import json, sys, httpx2
from toolrail.testing import FakeClaude
request = json.load(sys.stdin)
with FakeClaude(["ok", "ok"]).serve() as url, httpx2.Client(base_url=url, trust_env=False) as http:
    for body in request, {**request, "system": "New."}:
        print(http.post("/v1/messages", json=body).status_code)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], input=json.dumps(history), text=True)
    assert printed.split() == ["200", "400"]
