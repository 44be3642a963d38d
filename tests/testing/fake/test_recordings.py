"""FakeClaude against requests that the real API has judged."""

from collections import Counter
from contextlib import suppress

import anthropic
import pytest

from toolrail.testing import FakeClaude

RETIRED = ("claude-sonnet-4-0", "claude-sonnet-4-5", "claude-opus-4-1")


@pytest.fixture
def recorded(corpus):
    return lambda status: [line for line in corpus("wire/exchanges.jsonl") if line["status"] == status]


async def verdicts(requests):
    """For each request, why it was refused, or None."""
    fake = FakeClaude(lambda request: "ok")
    client, reasons = fake.client(), []
    for request in requests:
        with suppress(anthropic.APIStatusError):
            await client.post("/v1/messages", body={**request, "stream": False}, cast_to=object)
        reasons.append(fake.refused.pop()[1] if fake.refused else None)
    return reasons


async def test_accepts_what_the_api_accepted_but_for_newer_rules(recorded):
    requests, newer = [line["request"] for line in recorded(200)], Counter()
    for request in requests:
        if request.pop("temperature", None) is not None:
            newer["temperature"] += 1
        if request["model"].startswith(RETIRED):
            request["model"] = "claude-opus-4-5"
            newer["retired model"] += 1
    assert newer == {"temperature": 45, "retired model": 239}

    reasons = await verdicts(requests)

    # One conversation reuses a call id in a later turn. The documented rule is that ids are unique.
    repeated_id = "messages.3: `tool_use` ids must be unique: 0usajhl5"
    assert Counter(reasons) == {None: 627, repeated_id: 2}


async def test_refuses_what_the_api_refused_but_for_the_unpublished_grammar_limit(recorded):
    lines = recorded(400)
    reasons = await verdicts(line["request"] for line in lines)
    missed = [
        line["response"]["error"]["message"] for line, why in zip(lines, reasons, strict=True) if not why
    ]
    assert len(lines) == 18
    assert [message.partition(".")[0] for message in missed] == ["Schema is too complex for compilation"] * 2


async def test_does_not_know_the_models_that_the_api_did_not(recorded):
    lines = recorded(404)
    reasons = await verdicts(line["request"] for line in lines)
    assert reasons == [line["response"]["error"]["message"] for line in lines]
    assert len(reasons) == 5
