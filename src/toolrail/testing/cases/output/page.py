"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from toolrail.display import count
from toolrail.testing.cases.output import plots, wording
from toolrail.testing.cases.output.markup import tag
from toolrail.testing.cases.report import Called, CaseResult, Report, Said, Trial

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_ORDER = ("failed", "incomplete", "passed")


def as_html(report: Report) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{report.agent}: {report.verdict}"),
        tag("style", files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
    )
    main = tag("main", _header(report), *_models(report), *_rates(report), *_failures(report))
    page = tag("html", head, tag("body", main), lang="en")
    return "<!doctype html>\n" + tostring(page, encoding="unicode", method="html") + "\n"


def _header(report: Report) -> Element:
    size = [count(len(report.cases), "case"), count(len(report.models), "model")]
    size.append(f"{count(report.results[0].planned, 'run')} each")
    return tag(
        "header",
        tag("p", f"toolrail test · {report.started:%Y-%m-%d %H:%M} UTC · {' · '.join(size)}", class_="quiet"),
        tag("h1", report.agent, " ", _badge(report.verdict)),
        tag("p", wording.summary(report)),
        *(tag("p", note, class_="note") for note in report.notes),
    )


def _models(report: Report) -> Iterator[Element]:
    tallies = report.models
    dearest = max(tally.cost_per_run or 0 for tally in tallies.values())
    slowest = max(tally.seconds(1) or 0 for tally in tallies.values())
    rows = []
    for model, tally in tallies.items():
        cost, median = tally.cost_per_run, tally.seconds(0.5)
        times = f"{wording.seconds(median)} / {wording.seconds(tally.seconds(0.95))}"
        every = [trial.seconds for trial in tally.judged]
        bar = plots.bar(float(cost / dearest), wording.dollars(cost)) if cost else None
        cells = [
            tag("th", model, " ", tag("small", wording.unanswered(tally)), scope="row"),
            _figure(wording.fraction(tally.rate)),
            _figure(wording.percent(tally.rate.value)),
            _figure(wording.dollars(cost)),
            tag("td", bar if len(tallies) > 1 else None, class_="mini"),
            _figure(times),
            tag("td", plots.spread(every, slowest, median, times) if median else None, class_="mini"),
        ]
        rows.append(tag("tr", *cells))
    headers = [tag("th", "Model"), *(_figure(text, "th") for text in ("Failed", "Rate", "Cost a run"))]
    headers += [tag("th", class_="mini"), _figure("Median / 95th pct", "th")]
    headers.append(tag("th", f"Each run, 0 to {wording.seconds(slowest)}", class_="mini"))
    yield tag("h2", "Models")
    yield _table(headers, [tag("tbody", *rows)])


def _rates(report: Report) -> Iterator[Element]:
    compared, several = any(result.baseline for result in report.results), len(report.models) > 1
    anchors = {id(result): f"#case-{number}" for number, result in enumerate(report.results)}
    groups = []
    for name, results in sorted(report.cases.items(), key=lambda case: min(map(_urgency, case[1]))):
        rows = [tag("tr", tag("th", name, colspan=7, scope="rowgroup", class_="case"))] if several else []
        for result in results:
            label = result.model if several else name
            link = tag("a", label, href=anchors[id(result)]) if result.problems else label
            cells = [
                tag("th", link, " ", tag("small", wording.unanswered(result)), scope="row"),
                tag("td", _badge(result.verdict)),
                _figure(wording.fraction(result.rate)),
                _figure(wording.interval(result.rate)),
                _figure(wording.against_baseline(result)) if compared else None,
                tag("td", plots.rate_plot(result), class_="plot"),
            ]
            rows.append(tag("tr", *cells, class_=result.verdict))
        groups.append(tag("tbody", *rows, class_="several" if several else None))
    figures = ["Failed", "95% interval", *(["Baseline"] if compared else [])]
    headers = [tag("th", "Case"), tag("th", "Verdict"), *(_figure(text, "th") for text in figures)]
    legend = (
        "The dot is the share of runs that failed, the bar its 95% interval, and the dashed line the limit"
    )
    legend += f" of {report.max_failure_rate * 100:g}%.{' The ring is the baseline.' if compared else ''}"
    yield tag("h2", "Failure rates")
    yield tag("p", legend, class_="quiet")
    yield _table([*headers, tag("th", plots.rate_axis(), class_="plot")], groups)


def _failures(report: Report) -> Iterator[Element]:
    troubled = [(number, result) for number, result in enumerate(report.results) if result.problems]
    if troubled:
        yield tag("h2", "Runs that did not pass")
    for number, result in sorted(troubled, key=lambda item: _urgency(item[1])):
        alike: dict[tuple[str, ...], list[Trial]] = {}
        for trial in result.trials:
            if trial.problems:
                alike.setdefault(tuple(trial.problems), []).append(trial)
        commonest, *others = sorted(alike.values(), key=len, reverse=True)
        yield tag(
            "section",
            tag("h3", wording.title(report, result), " ", _badge(result.verdict)),
            tag("p", wording.headline(result), class_="quiet"),
            _runs(commonest, unfolded=result.verdict == "failed"),
            *(_runs(trials, unfolded=False) for trials in others),
            id=f"case-{number}",
        )


def _runs(trials: list[Trial], *, unfolded: bool) -> Element:
    """Runs with the same problems: the trace of one, and the others folded away."""
    first, *rest = [tag("dl", *(part for step in it.trace for part in _step(step))) for it in trials]
    runs = count(len(trials), "API error" if trials[0].outcome == "error" else "run")
    return tag(
        "details",
        tag("summary", tag("b", runs), " ", " ".join(trials[0].problems)),
        first,
        tag("details", tag("summary", f"{len(rest)} more", class_="quiet"), *rest) if rest else None,
        open="" if unfolded else None,
    )


def _step(step: Said | Called) -> tuple[Element, Element]:
    if isinstance(step, Said):
        return tag("dt", step.role), tag("dd", step.text, dir="auto")
    call = tag("code", tag("b", step.tool), " ", wording.arguments(step))
    results = [tag("pre", text) for text in (step.result, step.cause) if text]
    return tag("dt", "call"), tag("dd", call, " ", tag("span", wording.fate(step), class_="badge"), *results)


def _urgency(result: CaseResult) -> tuple[int, float]:
    return _ORDER.index(result.verdict), -(result.rate.value or 0)


def _badge(verdict: str) -> Element:
    return tag("span", verdict, class_=f"badge {verdict}")


def _figure(text: str, cell: str = "td") -> Element:
    return tag(cell, text, class_="figure")


def _table(headers: list[Element], groups: list[Element]) -> Element:
    return tag("div", tag("table", tag("thead", tag("tr", *headers)), *groups), class_="card")
