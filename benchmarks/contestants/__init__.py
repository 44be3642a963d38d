"""The same work, written once for each library.

An entry is an async context manager `(url, folder, longest)` that gives `talk(id, questions, show)`. That
holds one conversation, and passes each piece of streamed text to `show`.
"""

import pkgutil
from contextlib import asynccontextmanager
from typing import NamedTuple

from benchmarks import script


class Entry(NamedTuple):
    label: str
    code: str
    writes: bool = False


ENTRIES = {
    "raw": Entry("A bare loop on raw stream events (the raw floor)", "bare:raw"),
    "sdk": Entry("A bare loop on the SDK's typed stream (the SDK floor)", "bare:typed"),
    "runner": Entry("The SDK's `tool_runner`, `thread=False`", "bare:runner"),
    "pydantic-ai": Entry("pydantic-ai", "on_pydantic_ai:plain"),
    "dbos": Entry("pydantic-ai with DBOS on SQLite", "on_pydantic_ai:durable"),
    "langchain": Entry("LangChain with a SQLite checkpointer", "on_langchain:durable"),
    "toolrail": Entry("toolrail, every guard on, SQLite journal", "on_toolrail:guarded"),
    "toolrail-write": Entry("toolrail, with one write in each turn", "on_toolrail:guarded", writes=True),
    "toolrail-all": Entry(
        "The same, with a quote, three rules, an outbox and encryption", "on_toolrail:everything", writes=True
    ),
}


@asynccontextmanager
async def enter(name, url, folder, longest):
    """Gives `converse(number, runs, turns)`, which fails unless the answer was really streamed."""
    entry = ENTRIES[name]
    async with pkgutil.resolve_name(f"{__name__}.{entry.code}")(url, folder, longest) as talk:

        async def converse(number, runs, turns):
            shown = []
            questions = [script.question(number, turns, write=entry.writes)] * runs
            await talk(f"conv_{number:025x}", questions, shown.append)  # as long as toolrail's own ids
            if "".join(shown).count(script.ANSWER) != runs:
                raise RuntimeError(f"{name} did not stream its answer, but: {''.join(shown)[-200:]!r}")

        yield converse
