"""The pytest plugin: with `toolrail_app` set, each case of a case file is a test.

pytest imports this in every project that has toolrail installed, so all else is imported only when needed.
"""

from pathlib import Path

import pytest

_SUFFIXES = ("cases.yaml", "cases.yml", "cases.json")
_SETTINGS = {
    "app": "The agent to run case files against: app.py:agent or package.module:agent.",
    "repeat": "Runs of each case (1).",
    "max_failure_rate": "A case fails above this share of failed runs (0).",
    "max_usd": "The most to spend on all cases (5).",
    "concurrency": "Runs of one case at once (4).",
    "model": "In place of the agent's own.",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("toolrail")
    for name, text in _SETTINGS.items():
        group.addoption(f"--toolrail-{name.replace('_', '-')}", metavar=name.upper(), help=text)
        parser.addini(f"toolrail_{name}", text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "toolrail: a behavioural case, which calls the model")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    config = parent.config
    if not (config.getoption("toolrail_app") or config.getini("toolrail_app")):
        return None
    named = parent.session.isinitpath(file_path) and file_path.suffix in (".yaml", ".yml", ".json")
    if not named and not file_path.name.endswith(_SUFFIXES):
        return None
    from toolrail.testing.cases.collection import CaseFile

    return CaseFile.from_parent(parent, path=file_path)
