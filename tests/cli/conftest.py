import io
import sys
import types
from typing import NamedTuple

import pytest

from toolrail.cli import main
from toolrail.demo import build_agent
from toolrail.runtime import background
from toolrail.testing import FakeClaude


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def toolrail(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")
    monkeypatch.delenv("TOOLRAIL_DEMO_SMTP", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    before = set(sys.modules)

    def run(*arguments, stdin=b""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["toolrail", *map(str, arguments)])
        given = io.TextIOWrapper(io.BytesIO(stdin)) if isinstance(stdin, bytes) else stdin
        monkeypatch.setattr(sys, "stdin", given)
        with pytest.raises(SystemExit) as stop:
            main()
        return Ran(stop.value.code, *capsys.readouterr())

    yield run
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def support(tmp_path, monkeypatch):
    """Makes the support agent on a script. Commands find it as `support_app`, with the default journal."""
    made = []

    def make(script, **settings):
        fake = FakeClaude(script)
        module = types.ModuleType("support_app")
        module.agent = build_agent(tmp_path, client=fake.client(), **settings)
        monkeypatch.setitem(sys.modules, "support_app", module)
        made.append(module.agent)
        return module.agent, fake

    yield make
    for agent in made:
        background.wait_for(agent.aclose())
