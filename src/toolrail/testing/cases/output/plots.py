"""Inline SVG. Positions are percentages, so a plot fits any width while its marks keep their size."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from toolrail.testing.cases.output import wording
from toolrail.testing.cases.output.markup import tag
from toolrail.testing.cases.report import CaseResult

_TICKS = (0, 0.25, 0.5, 0.75, 1)
_MAX_DOTS = 200


def rate_axis() -> Element:
    labels = [tag("text", wording.percent(tick), x=_x(tick), y=14) for tick in _TICKS]
    return tag("svg", *labels, class_="axis", aria_hidden="true")


def rate_plot(result: CaseResult) -> Element:
    """The failure rate and its interval, against the limit and the baseline."""
    marks = [*(_upright(tick, "grid") for tick in _TICKS), _upright(result.max_failure_rate, "limit")]
    if result.rate.value is not None:
        low, high = result.rate.interval
        marks.append(tag("line", x1=_x(low), x2=_x(high), y1="50%", y2="50%", class_="range"))
        marks.append(tag("circle", cx=_x(result.rate.value), cy="50%", r=5, class_="dot"))
    if result.baseline and result.baseline.value is not None:
        marks.append(tag("circle", cx=_x(result.baseline.value), cy="50%", r=7, class_="baseline"))
    return _plot(wording.headline(result), marks)


def bar(share: float, label: str) -> Element:
    return _plot(label, [tag("rect", x=0, y="30%", width=_x(share), height="40%", rx=2, class_="bar")])


def spread(values: Sequence[float], top: float, median: float, label: str) -> Element:
    """A dot for each value from 0 to `top`, thinned evenly if they are many, and a line at the median."""
    shown = sorted(values, reverse=True)[:: len(values) // _MAX_DOTS + 1]
    dots = [
        tag("circle", cx=_x(value / top), cy=f"{30 + index * 17 % 41}%", r=2.5, class_="sample")
        for index, value in enumerate(shown)
    ]
    return _plot(label, [_upright(0, "grid"), *dots, _upright(median / top, "median")])


def _plot(label: str, marks: list[Element]) -> Element:
    return tag("svg", tag("title", label), *marks, role="img")


def _upright(share: float, kind: str) -> Element:
    return tag("line", x1=_x(share), x2=_x(share), y1=0, y2="100%", class_=kind)


def _x(share: float) -> str:
    return f"{share:.2%}"
