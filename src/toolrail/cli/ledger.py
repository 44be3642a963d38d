"""`ledger`, and `enter` for side effects that were made elsewhere."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolrail.cli.audit import TABLE_ROWS
from toolrail.cli.progress import Verbose, working_agent
from toolrail.cli.targets import App, Db, open_journal
from toolrail.cli.terminal import as_json, line, remark, say
from toolrail.cli.times import parse_time, stamp
from toolrail.cli.values import filled
from toolrail.display import count
from toolrail.errors import SetupError

if TYPE_CHECKING:
    from toolrail.journal.ledger.entries import LedgerFilter
    from toolrail.journal.ledger.sums import Sum
    from toolrail.records import LedgerEntry

commands = typer.Typer()


def _option(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(callback=filled, help=help)
    return option


@commands.command()
def ledger(
    since: Annotated[str | None, _option("From this time or age: 2026-03-01, 12h, 7d.")] = None,
    until: Annotated[str | None, _option("Before this time or age.")] = None,
    tool: Annotated[str | None, _option("Only this tool.")] = None,
    user: Annotated[str | None, _option("Only this customer.")] = None,
    decided_by: Annotated[str | None, _option("Only what this reviewer approved.")] = None,
    agent: Annotated[str | None, _option("Only the agent of this name.")] = None,
    format: Annotated[Literal["table", "jsonl", "csv"], typer.Option(help="How to print.")] = "table",
    db: Db = None,
    json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
) -> None:
    """Sum or export the side effects of a period, by the time of their effect."""
    from toolrail.journal.store import Store
    from toolrail.views.spreadsheets import ledger_csv

    if json and format == "csv":
        raise SetupError("Choose one of --json and --format csv.")
    wanted: LedgerFilter = {"since": parse_time("--since", since), "until": parse_time("--until", until)}
    wanted |= {"tool": tool, "user": user, "decided_by": decided_by, "agents": [agent] if agent else None}
    with open_journal(db) as journal:
        if format == "csv":
            sys.stdout.buffer.writelines(map(str.encode, ledger_csv(journal.iter_ledger(**wanted))))
        elif json or format == "jsonl":
            for entry in journal.iter_ledger(**wanted):
                say(as_json(entry))
        else:
            store = Store(journal)
            _print_entries(store.newest_entries(wanted, TABLE_ROWS))
            _print_sums(store.ledger_sums(wanted))


def _print_entries(newest: list["LedgerEntry"]) -> None:
    say(
        f"{'time (UTC)':19}  {'user':12} {'tool':18} {'state':8} {'pays':>14} {'charges':>14}  approved by",
        "dim",
    )
    for it in reversed(newest):
        money = f"{it.pays or '-'!s:>14} {it.charges or '-'!s:>14}"
        say(f"{stamp(it.time)}  {line(it.user or '-'):12} {it.tool:18} {it.state:8} {money}  ", end="")
        say(line(", ".join(it.decided_by) or "-"))
        if it.agreed:
            say(f"    Its quote said that it {it.agreed}.", "yellow")
    if len(newest) == TABLE_ROWS:
        remark(f"These are the newest {TABLE_ROWS}. The sums cover all, and --format csv lists them.", "dim")


def _print_sums(sums: list["Sum"]) -> None:
    say(f"\n{'state':8} {'approved':12} {'entries':>8} {'pays':>18} {'charges':>18}", "dim")
    for it in sums:
        who = "by a person" if it.approved else "by nobody"
        say(f"{it.state:8} {who:12} {it.entries:>8,} {it.pays or '-'!s:>18} {it.charges or '-'!s:>18}")


@commands.command()
def enter(
    app: App,
    file: Annotated[Path | None, typer.Argument(help="CSV or JSON Lines; - is standard input.")] = None,
    tool: Annotated[str | None, _option("The tool that would have made it.")] = None,
    arguments: Annotated[str | None, _option("A JSON object.")] = None,
    user: Annotated[str | None, _option("For whom.")] = None,
    by: Annotated[str | None, _option("Who made or entered it.")] = None,
    at: Annotated[str | None, _option("When, such as 2026-03-01T14:30+01:00. By default now.")] = None,
    pays: Annotated[str | None, _option("What the customer got, such as '89.90 EUR'.")] = None,
    charges: Annotated[str | None, _option("What the customer paid.")] = None,
    currency: Annotated[str | None, _option("For amounts that name none.")] = None,
    data: Annotated[str | None, _option("A JSON object, as a conversation's `data`.")] = None,
    id: Annotated[str | None, _option("Tells it from another with the same values.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="A column to leave out. Repeat it.")] = None,
    date_format: Annotated[str | None, _option("How times are written, such as %d.%m.%Y.")] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The amounts' decimal mark.")] = None,
    encoding: Annotated[str, typer.Option(help="The file's, such as cp1252 or utf-16.")] = "utf-8",
    db: Db = None,
    verbose: Verbose = False,
) -> None:
    """Enter side effects that were made elsewhere into the ledger, so that rules count them.

    It runs nothing, and enters all of a file or none. A repeat enters nothing. The options from --tool
    to --id give one entry, or hold for each row that lacks them. Other columns are the tool's arguments.
    """
    from toolrail.cli.side_effects import Reader
    from toolrail.internals import host
    from toolrail.runtime.background import wait_for

    given = {"tool": tool, "arguments": arguments, "user": user, "by": by, "at": at, "id": id, "data": data}
    given |= {"pays": pays, "charges": charges, "currency": currency}
    defaults = {name: value for name, value in given.items() if value is not None}
    text = None if file is None else _text_of(file, encoding)
    with working_agent(app, db, verbose=verbose) as agent:
        runtime = host(agent)
        wait_for(runtime.catalogue())
        reader = Reader(runtime.tool_to_record, defaults, ignore or (), date_format, decimal)
        effects = {"": reader.side_effect({})} if text is None else reader.read(text)
        entered = wait_for(runtime.record(effects))
    repeats = len(effects) - entered
    say(f"Entered {count(entered, 'side effect')} in the journal at {runtime.store.name}.")
    if repeats:
        say(f"Left out {count(repeats, 'repeat')}. If two with the same values happened, give each an id.")


def _text_of(file: Path, encoding: str) -> str:
    stored = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    try:
        return stored.decode(encoding)
    except LookupError:
        raise SetupError(f"There is no encoding {encoding!r}.") from None
    except UnicodeError:
        raise SetupError(
            f"{file} is not text in {encoding}. Save it as CSV, or name its --encoding."
        ) from None
