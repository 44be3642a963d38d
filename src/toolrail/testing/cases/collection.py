"""Case files as pytest's collectors, and cases as its tests."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from toolrail.display import plain
from toolrail.errors import SetupError, ToolrailError
from toolrail.internals import catalogue_of
from toolrail.loading import load_agent
from toolrail.runtime import background
from toolrail.testing.cases.files import located_cases
from toolrail.testing.cases.model import Case
from toolrail.testing.cases.output.wording import headline
from toolrail.testing.cases.spending import Purse
from toolrail.testing.cases.statistics import share
from toolrail.testing.cases.suite import Options, Suite

_NUMBERS: dict[str, Callable[[str], Any]] = {
    "repeat": int,
    "concurrency": int,
    "max_failure_rate": share,
    "max_usd": float,
}


class _Session:
    """What all cases share. Their coroutines run on one background loop, which the agent's client needs."""

    def __init__(self, config: pytest.Config) -> None:
        given = {name: _number(config, name) for name in _NUMBERS if _setting(config, name)}
        model = _setting(config, "model")
        self.options = Options(models=[model] if model else (), **given)
        self.purse = Purse(self.options.max_usd)
        self.purse.cap //= getattr(config, "workerinput", {}).get("workercount", 1)  # set by xdist
        self.agent = load_agent(_app(config))
        config.add_cleanup(lambda: background.wait_for(self.agent.aclose()))
        self.tools = background.wait_for(catalogue_of(self.agent)).tools


_SESSION = pytest.StashKey[_Session]()


class CaseFile(pytest.File):
    """A case file, as pytest collects it."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            if _SESSION not in self.config.stash:
                self.config.stash[_SESSION] = _Session(self.config)
            cases = located_cases(self.path, self.config.stash[_SESSION].tools)
        except ToolrailError as error:
            raise self.CollectError(plain(str(error))) from None
        for case, line in cases:
            name = plain(" ".join(case.name.split()))
            yield CaseTest.from_parent(self, name=name, case=case, line=line)


class CaseTest(pytest.Item):
    """One case, as a pytest test."""

    def __init__(self, *, case: Case, line: int, **node: Any) -> None:
        super().__init__(**node)
        self._case, self._line = case, line
        self.add_marker("toolrail")

    def runtest(self) -> None:
        session = self.config.stash[_SESSION]
        report = background.wait_for(Suite(session.agent, [self._case], session.options, session.purse).run())
        self.user_properties.append(("toolrail", headline(report.results[0])))
        if not report.ok:
            pytest.fail(str(report), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, ToolrailError):
            return plain(str(excinfo.value))
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, self._line - 1, self.name


def _setting(config: pytest.Config, name: str) -> str:
    try:
        return str(config.getoption(f"toolrail_{name}") or config.getini(f"toolrail_{name}"))
    except TypeError:  # in [tool.pytest], where values keep TOML's types
        raise SetupError(f"Put quotes round the value of toolrail_{name}.") from None


def _number(config: pytest.Config, name: str) -> Any:
    text = _setting(config, name)
    try:
        return _NUMBERS[name](text)
    except ValueError:
        raise SetupError(f"toolrail_{name} needs a number, not {text!r}.") from None


def _app(config: pytest.Config) -> str:
    """A file that the configuration names is found from there, wherever pytest was started."""
    app = _setting(config, "app")
    is_file = app.partition(":")[0].endswith(".py")
    return str(config.rootpath / app) if is_file and not config.getoption("toolrail_app") else app
