"""`log`."""

import csv
import dataclasses
import io
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from toolrail.cli.progress import colour_of
from toolrail.cli.targets import Db, open_journal
from toolrail.cli.terminal import as_json, columns, compact, line, remark, say
from toolrail.cli.times import parse_time, stamp
from toolrail.core.vocabulary import Outcome
from toolrail.display import plain
from toolrail.errors import SetupError

if TYPE_CHECKING:
    from toolrail import CallRecord, Journal
    from toolrail.journal.queries.audit import CallFilter
    from toolrail.records import Verdict

commands = typer.Typer()

TABLE_ROWS = 50
POLL_SECONDS = 0.5


@commands.command()
def log(
    user: Annotated[str | None, typer.Option(help="Only this user's calls.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only calls to this tool.")] = None,
    outcome: Annotated[
        Outcome | None, typer.Option(metavar="<outcome>", help="Only this outcome, such as ok or unknown.")
    ] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this conversation.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only the agent of this name.")] = None,
    since: Annotated[str | None, typer.Option(help="From this time or age: 2026-03-01, 12h, 7d.")] = None,
    until: Annotated[str | None, typer.Option(help="Before this time or age.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=0, max=10**9, help="The newest N. By default 50, or all in an export."
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing rows as they change.")
    ] = False,
    format: Annotated[Literal["table", "jsonl", "csv"], typer.Option(help="How to print.")] = "table",
    db: Db = None,
    json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
) -> None:
    """Print, follow or export the audit log."""
    if json and format == "csv":
        raise SetupError("Choose one of --json and --format csv.")
    format = "jsonl" if json else format
    wanted: CallFilter = {
        "user": user,
        "tool": tool,
        "outcome": outcome,
        "conversation": conversation,
        "agents": None if agent is None else [agent],
        "since": parse_time("--since", since),
        "until": parse_time("--until", until),
    }
    newest = TABLE_ROWS if limit is None and format == "table" else limit
    with open_journal(db) as journal:
        calls = _followed(journal, wanted, newest) if follow else _stored(journal, wanted, newest)
        if format == "csv":
            _print_csv(calls)
        elif format == "jsonl":
            for call in calls:
                say(as_json(call))
        elif (shown := print_table(calls)) == 0:
            remark("No calls match.")
        elif limit is None and shown == TABLE_ROWS:
            remark(f"These are the newest {TABLE_ROWS}. --limit shows more.", "dim")


def _stored(journal: "Journal", wanted: "CallFilter", newest: int | None) -> Iterable["CallRecord"]:
    return journal.iter_calls(**wanted) if newest is None else journal.calls(limit=newest, **wanted)


def _followed(journal: "Journal", wanted: "CallFilter", newest: int | None) -> Iterator["CallRecord"]:
    """The stored rows, then each row again whenever it has changed."""
    from toolrail.journal.db.database import BUSY_SECONDS
    from toolrail.journal.store import Store

    def changed(since: float) -> dict[str, "CallRecord"]:
        # A row is stamped before its commit, which can wait this long for a lock.
        return {call.id: call for call in Store(journal).changed_calls(wanted, since - BUSY_SECONDS)}

    polled = time.time()
    seen = changed(polled)
    for call in _stored(journal, wanted, newest):
        if call.id in seen or call.time.timestamp() > polled - BUSY_SECONDS:
            seen[call.id] = call
        yield call
    while True:
        time.sleep(POLL_SECONDS)
        since, polled = polled, time.time()
        before, seen = seen, changed(since)
        yield from (call for call in seen.values() if before.get(call.id) != call)


def print_table(calls: Iterable["CallRecord"]) -> int:
    """The widths are fixed, so that a row can be printed before the next is known."""
    shown, width = 0, columns()
    for shown, call in enumerate(calls, 1):
        if shown == 1:
            say(f"{'time (UTC)':19}  {'user':12} {'tool':18} {'outcome':17} {'ms':>6}  conversation", "dim")
        latency = f"{call.latency_ms:.0f}" if call.attempts and call.latency_ms is not None else "-"
        say(f"{stamp(call.time)}  {line(call.user or '-'):12} {call.name or '-':18} ", end="")
        say(f"{call.outcome:17} ", colour_of(call.outcome), end="")
        say(f"{latency:>6}  {line(call.conversation)}")
        details = {
            "in": None if call.arguments is None else compact(call.arguments),
            "error": call.error,
            "attempts": call.attempts if call.attempts > 1 else None,
            "decided by": call.decided_by,
            "resolved by": call.resolved_by,
            "rules passed": ", ".join(it.rule for it in call.verdicts if it.result == "passed") or None,
        }
        rules = [("rule", _verdict(it)) for it in call.verdicts if it.result != "passed"]
        for label, detail in [*details.items(), *rules]:
            if detail is not None:
                say(line(f"    {label}: {detail}", width), "dim")
    return shown


def _verdict(verdict: "Verdict") -> str:
    return f"{verdict.rule} ({verdict.result})" + (f": {verdict.detail}" if verdict.detail else "")


def _print_csv(calls: Iterable["CallRecord"]) -> None:
    from toolrail import CallRecord

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="", line_buffering=True)
    names = [field.name for field in dataclasses.fields(CallRecord)]
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    writer.writerow(names)
    writer.writerows([_cell(name, getattr(call, name)) for name in names] for call in calls)


def _cell(name: str, value: Any) -> str:
    from toolrail.views.spreadsheets import without_formulas

    if value is None or value == ():
        return ""
    if name == "verdicts":
        value = [vars(verdict) for verdict in value]
    if name in ("arguments", "output", "verdicts"):
        text = compact(value)
        text = text if plain(text) == text else as_json(value)  # JSON's own escapes keep it readable as JSON
    else:
        text = value.isoformat() if name == "time" else plain(str(value))
    return without_formulas(text)
