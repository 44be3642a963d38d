"""Whatever is sent, returned or refused, and under any cap, a short message gets an answer afterwards."""

import contextlib
import random
from decimal import Decimal

import pytest

from tests.runtime.test_api_faults import WEB_SEARCH, by_url, pdf, png
from toolrail import Image, Limits, ModelError, tool
from toolrail.journal.store import Store
from toolrail.testing import Call, FakeClaude, Fault, Reply

SIZES = [10, 10, 1000, 3000, 20_000, 49_000]
SUMMARIES = ["They talked.", "word " * 300]
OUTAGES = [Fault.status(500), Fault.cut("Th")]
EXPECTED = ("too long", "Unable to download")


@tool(effect="read")
def read(size: int, shots: int = 0):
    """Reads."""
    return ["word " * (size // 5), *[Image(png(2560, 14), "image/png")] * shots]


@tool(effect="write", rate="1000/hour")
def write(size: int) -> str:
    """Writes."""
    return "word " * (size // 5)


TOOLS = [read, write, write.replace(name="gated", approval=True), WEB_SEARCH]


def reply(rng):
    size, id = rng.choice(SIZES) + rng.randrange(9), f"srvtoolu_{rng.randrange(10**9)}"
    search = {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "q"}}
    found = {
        "type": "web_search_tool_result",
        "tool_use_id": id,
        "content": [{"text": "word " * (size // 5)}],
    }
    return rng.choice(
        [
            *["Done."] * 4,
            "word " * min(size // 5, 200),
            Call("read", {"size": size, "shots": rng.choice([0, 0, 1, 12])}),
            [Call("read", {"size": size}), Call("write", {"size": size})],
            Call("gated", {"size": size}),
            Reply([search, found], "pause_turn", usage={"output_tokens": 30}),
            Reply([], "refusal"),
        ]
    )


def message(rng, urls):
    urls.append(f"https://img.example/{len(urls)}")
    long = "word " * (rng.choice([*SIZES, 200_000]) // 5)
    return rng.choice(["Go", "Go", long, [by_url(urls[-1]), "Look"], [pdf(rng.choice([1, 50])), "Read"]])


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.long) for n in range(8, 200))]
)
async def test_a_conversation_never_dies(scripted, seed):
    rng, urls, calm = random.Random(seed), [], []
    claude = FakeClaude(
        lambda _: "Hello." if calm else reply(rng),
        thinking=True,
        summary=lambda _: rng.choice(SUMMARIES if calm else SUMMARIES + OUTAGES),
        context=rng.choice([None, None, 6000, 20_000]),
        count_tokens=rng.random() < 0.6,
    )
    usd = rng.choice([None, 0.05, 0.25])
    limits = Limits(usd=usd, tokens=rng.choice([30_000, 1_000_000]), iterations=5)
    settings = {
        "limits": limits,
        "compact": rng.choice([True, True, 3000]),
        "redact": False,
        "db": ":memory:",
    }
    agent, _ = scripted(claude, *TOOLS, may_refuse=True, briefing=lambda ctx: "It is Monday.", **settings)
    for rounds_left in reversed(range(12)):
        claude.gone.update(url for url in urls if rng.random() < 0.1)
        waiting = agent.journal.approvals()
        with contextlib.suppress(ModelError):
            if waiting and rng.random() < 0.5:
                result = await agent.approve(waiting[0].id, by="ops")
            else:
                result = await agent.run(message(rng, urls), conversation="c")
            assert usd is None or result.cost <= Decimal(str(usd))
        if rng.random() < 0.3 or not rounds_left:
            calm.append(True)
            assert (await agent.run("Hi", conversation="c")).text == "Hello."
            assert "It is Monday." in str(claude.requests[-1])
            calm.clear()

    assert [why for _, why in claude.refused if not any(words in why for words in EXPECTED)] == []
    assert Store(agent.journal).snapshot("c").state.run is None
