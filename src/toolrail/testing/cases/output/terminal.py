"""The report in a terminal. Every cell is a `Text`, so nothing in it is read as markup."""

from collections.abc import Callable, Iterable, Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from toolrail.display import plain
from toolrail.testing.cases.output import wording
from toolrail.testing.cases.report import CaseResult, Report

_MARKS = {"passed": ("pass", "green"), "failed": ("FAIL", "bold red"), "incomplete": ("incomplete", "yellow")}


def show(report: Report, console: Console) -> None:
    for result in report.results:
        if result.problems and result.verdict != "passed":
            console.print(_text(wording.title(report, result), _MARKS[result.verdict][1]))
            for line in (wording.headline(result), *wording.details(result, max(console.width - 15, 60))):
                console.print(_text(f"  {line}", "dim" if line.startswith(" ") else ""), soft_wrap=True)
            console.print()
    for table in (_one_model(report) if len(report.models) == 1 else _side_by_side(report), _models(report)):
        console.print(table)
        console.print()
    for note in report.notes:
        console.print(_text(note, "yellow"), soft_wrap=True)
    console.print(_text(wording.summary(report), _MARKS[report.verdict][1]), soft_wrap=True)


def _one_model(report: Report) -> Table:
    extras: dict[str, Callable[[CaseResult], str]] = {}
    if any(result.baseline for result in report.results):
        extras["Baseline"] = wording.against_baseline
    if any(map(wording.unanswered, report.results)):
        extras["No answer"] = wording.unanswered
    table = _table("Case", ["", "Failed", "Rate", "95% interval", *extras])
    for result in report.results:
        rate = result.rate
        figures = [wording.fraction(rate), wording.percent(rate.value), wording.interval(rate)]
        figures += [describe(result) for describe in extras.values()]
        table.add_row(_text(result.name), Text(*_MARKS[result.verdict]), *map(_text, figures))
    return table


def _side_by_side(report: Report) -> Table:
    table = _table("Failed runs (95% interval)", report.models)
    for name, results in report.cases.items():
        table.add_row(_text(name), *(Text("\n").join(_cell(result)) for result in results))
    return table


def _cell(result: CaseResult) -> Iterator[Text]:
    figures = f"{wording.fraction(result.rate)} ({wording.interval(result.rate)}) "
    yield Text.assemble(figures, _MARKS[result.verdict])
    if result.baseline:
        yield Text(f"baseline {wording.against_baseline(result)}", "dim")
    if unanswered := wording.unanswered(result):
        yield Text(unanswered, "dim")


def _models(report: Report) -> Table:
    table = _table("Model", ["Failed", "Rate", "Cost a run", "Median", "95th pct"])
    for model, tally in report.models.items():
        figures = [
            wording.fraction(tally.rate),
            wording.percent(tally.rate.value),
            wording.dollars(tally.cost_per_run),
        ]
        figures += [wording.seconds(tally.seconds(share)) for share in (0.5, 0.95)]
        table.add_row(*map(_text, [model, *figures]))
    return table


def _table(first: str, others: Iterable[str]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(_text(header), justify="right", overflow="fold")
    return table


def _text(text: str, style: str = "") -> Text:
    return Text(plain(text), style)
