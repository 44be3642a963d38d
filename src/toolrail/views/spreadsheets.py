"""CSV that a spreadsheet opens rightly: amounts are numbers, and text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from toolrail.display import plain
from toolrail.records import LedgerEntry

# Where the list separator is a semicolon, a spreadsheet starts a cell after one, and after a line break.
_FORMULA = re.compile(r"^(?=\s*[=+\-@])|[;\n\t](?= *[=+\-@])")
# It would drop the zeros of 00123, round a long id, and take 12E3 or 3-4 for a number or a date.
_WOULD_CHANGE = re.compile(r"(?![1-9][0-9]{0,10}$)[0-9][0-9.,:/eE -]*")
_LEDGER = (
    *("time_utc", "call_id", "agent", "user", "tool", "state"),
    *("pays", "pays_currency", "charges", "charges_currency", "confirmed", "decided_by", "agreed"),
)


def without_formulas(text: str) -> str:
    return _FORMULA.sub(r"\g<0>'", text)


def ledger_csv(entries: Iterable[LedgerEntry]) -> Iterator[str]:
    """Its lines. The first has a byte order mark, without which Excel misreads UTF-8."""
    yield "\ufeff" + _line(_LEDGER)
    for it in entries:
        money = [
            part
            for each in (it.pays, it.charges)
            for part in ((each.amount, each.currency) if each else ("", ""))
        ]
        names = map(_text, (it.call_id, it.agent, it.user or "", it.tool, it.state))
        decided = ("yes" if it.confirmed else "no", _text(", ".join(it.decided_by)), it.agreed or "")
        yield _line([f"{it.time:%Y-%m-%d %H:%M:%S}", *names, *money, *decided])


def _text(text: str) -> str:
    return f"'{text}" if _WOULD_CHANGE.fullmatch(text) else without_formulas(plain(text))


def _line(cells: Iterable[str | Decimal]) -> str:
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()
