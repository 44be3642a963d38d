"""Rules on what the journal shows of an agent's recent runs."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta

from toolrail.journal import Journal
from toolrail.journal.store import Store
from toolrail.testing.lint.findings import Finding
from toolrail.tools.problems import suggestion

DAYS = 30
MIN_TIMES = 3
"""Less often than this is an accident, not a habit."""
MIN_SHARE = 0.01


def from_journal(journal: Journal, agent: str, names: Collection[str]) -> tuple[list[Finding], str]:
    """The findings, and a sentence on what was read."""
    since = datetime.now(UTC) - timedelta(days=DAYS)
    rows = [row for row in Store(journal).totals(since.date(), [agent]) if row.metric == "runs"]
    runs = sum(row.value for row in rows)
    stopped = sum(row.value for row in rows if row.label == "iterations")
    calls = journal.iter_calls(agents=[agent], outcome="unknown_tool", since=since)
    invented = Counter(call.name for call in calls if call.name and call.name not in names)
    findings = [*_invented(invented, names), *_iteration_limit(stopped, runs)]
    return findings, f"Runs in the last {DAYS} days: {runs:,}, of which {stopped:,} hit the iteration limit."


def _invented(counts: Counter[str], names: Collection[str]) -> Iterator[Finding]:
    for name, times in counts.most_common():
        if times >= MIN_TIMES:
            yield Finding(
                "invented-tool",
                (name,),
                f"Claude called {name} {times:,} times in {DAYS} days, "
                f"but the agent has no such tool{suggestion(name, names)}.",
                "Give that name to the tool that does the job, add such a tool, "
                "or say in the system prompt that the agent cannot do this.",
            )


def _iteration_limit(stopped: int, runs: int) -> Iterator[Finding]:
    if stopped >= max(MIN_TIMES, MIN_SHARE * runs):
        yield Finding(
            "iteration-limit",
            (),
            f"{stopped:,} of {runs:,} runs ({stopped / runs:.1%}) hit the iteration limit in {DAYS} days.",
            "Read a few with `toolrail show`. If Claude goes in circles, make the tools' errors say what to "
            "try next. If the task needs more steps, raise Limits(iterations=...).",
        )
