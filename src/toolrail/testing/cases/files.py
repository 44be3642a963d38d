"""Reads and writes case files."""

import ast
import os
import runpy
import textwrap
import traceback
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from toolrail.errors import SetupError
from toolrail.testing.cases.model import Case, Mistake, Where, case_from
from toolrail.testing.cases.notation import Lines, Unreadable, read_json, read_yaml, write_yaml
from toolrail.testing.cases.references import check_references
from toolrail.tools import to_json

MAX_BYTES = 2_000_000


def load_cases(path: str | os.PathLike[str], tool_names: Collection[str] | None) -> list[Case]:
    """The cases of a YAML, JSON or Python file, each with a name of its own.

    Give a mapping of names to tools to have arguments and mocked results checked too, or None to check
    only the format.
    """
    return [case for case, _ in located_cases(Path(path), tool_names)]


def located_cases(path: Path, tool_names: Collection[str] | None) -> list[tuple[Case, int]]:
    """Each case with the line that it begins on."""
    lines = Lines()
    try:
        given, lines = _read(path)
        return [(case, _line((index,), lines)) for index, case in enumerate(checked_cases(given, tool_names))]
    except Mistake as mistake:
        line = mistake.line if isinstance(mistake, Unreadable) else _line(mistake.where, lines)
        raise SetupError(f"{path}:{line}: {mistake}") from None


def checked_cases(given: object, tool_names: Collection[str] | None) -> list[Case]:
    if not isinstance(given, list | tuple) or not given:
        raise Mistake((), "There is no list of cases here. In YAML each case begins with `- `.")
    cases: dict[str, Case] = {}
    for index, item in enumerate(given):
        try:
            case = case_from(item)
            if tool_names is not None:
                check_references(case, tool_names)
            if case.name in cases:
                raise Mistake(("name",), f"An earlier case is also named {case.name!r}. Rename one.")
        except Mistake as mistake:
            raise Mistake((index, *mistake.where), str(mistake)) from None
        name = case.name or _name_for(case, cases)
        cases[name] = replace(case, name=name)
    return list(cases.values())


def dump_cases(cases: Iterable[Case]) -> str:
    """As YAML that `load_cases` reads back the same."""
    return "\n".join(write_yaml([_as_written(case)]) for case in cases)


def _as_written(case: Case) -> Any:
    def briefly(items: Any) -> Any:
        return items[0] if len(items) == 1 else items

    mocks = case.mocks or {}
    if any(map(callable, mocks.values())):
        raise SetupError("A mock that is a function cannot be written as YAML. Give it a `result`.")
    brief = {"mocks": {k: briefly(v) for k, v in mocks.items()}, "expect_status": briefly(case.expect_status)}
    return to_json({key: value for key, value in {**vars(case), **brief}.items() if value})


def _name_for(case: Case, taken: Collection[str]) -> str:
    first = case.turns[0]
    words = " ".join(first.split()) if isinstance(first, str) else "case"
    name = stem = textwrap.wrap(words, 60)[0] + ("…" if len(words) > 60 else "")
    number = 1
    while name in taken:
        name = f"{stem} ({(number := number + 1)})"
    return name


def _read(path: Path) -> tuple[Any, Lines]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SetupError(f"{path} has more than {MAX_BYTES:,} bytes. Split it into several files.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if path.suffix.lower() == ".py":
        return _run_python(path), dict(_python_lines(text))
    return read_json(text) if path.suffix.lower() == ".json" else read_yaml(text)


def _line(where: Where, lines: Lines) -> int:
    """Of the nearest thing that was written. A list of one may have been written as its item."""
    found: Where = ()
    for step in where:
        if (*found, step) in lines:
            found = (*found, step)
        elif step != 0:
            break
    return lines.get(found, 1)


def _run_python(path: Path) -> Any:
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        ours = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = ours[-1] if ours else getattr(error, "lineno", None)
        cause = str(error) if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
        raise Unreadable(line or 1, cause) from None
    if "cases" not in names:
        raise Unreadable(1, "A Python file of cases sets `cases` to a list of `toolrail.testing.Case`.")
    return names["cases"]


def _python_lines(text: str) -> Iterator[tuple[Where, int]]:
    for statement in ast.parse(text).body:
        match statement:
            case ast.Assign([ast.Name("cases")], value) | ast.AnnAssign(
                ast.Name("cases"), _, ast.expr() as value
            ):
                yield from _lines_within(value, ())


def _lines_within(node: ast.expr, where: Where) -> Iterator[tuple[Where, int]]:
    yield where, node.lineno
    children: Iterable[tuple[Any, ast.expr]] = ()
    match node:
        case ast.List(items) | ast.Tuple(items):
            children = enumerate(items)
        case ast.Dict(keys, values):
            children = zip((getattr(key, "value", None) for key in keys), values, strict=True)
        case ast.Call(keywords=keywords):
            children = ((keyword.arg, keyword.value) for keyword in keywords)
    for step, child in children:
        yield from _lines_within(child, (*where, step))
