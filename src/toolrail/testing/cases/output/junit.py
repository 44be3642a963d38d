"""The report as JUnit XML: a suite for each model, and a test for each case."""

from xml.etree import ElementTree as xml

from toolrail.display import plain
from toolrail.testing.cases.output import wording
from toolrail.testing.cases.report import CaseResult, Report


def as_junit(report: Report) -> str:
    root = xml.Element("testsuites", name="toolrail", attrib=_totals(report.results))
    for model in report.models:
        results = [result for result in report.results if result.model == model]
        name = plain(f"{report.agent}.{model}")
        started = report.started.isoformat(timespec="seconds")
        suite = xml.SubElement(root, "testsuite", name=name, timestamp=started, attrib=_totals(results))
        suite.extend(_test(report, result, name) for result in results)
    xml.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + xml.tostring(root, encoding="unicode") + "\n"


def _test(report: Report, result: CaseResult, suite: str) -> xml.Element:
    test = xml.Element("testcase", name=plain(result.name), classname=suite, time=_time([result]))
    headline, lines = wording.headline(result), list(wording.details(result))
    if result.verdict == "passed":
        element, lines = xml.SubElement(test, "system-out"), [headline, *lines]
    else:
        element = xml.SubElement(test, "failure" if result.verdict == "failed" else "error", message=headline)
        lines += report.notes
    element.text = plain("\n".join(lines))
    return test


def _totals(results: list[CaseResult]) -> dict[str, str]:
    verdicts = [result.verdict for result in results]
    return {
        "tests": str(len(results)),
        "failures": str(verdicts.count("failed")),
        "errors": str(verdicts.count("incomplete")),
        "time": _time(results),
    }


def _time(results: list[CaseResult]) -> str:
    return f"{sum(trial.seconds for result in results for trial in result.trials):.3f}"
