"""The manual's examples run, and what it points at exists."""

import ast
import asyncio
import inspect
import re
import subprocess
import sys
import types
from pathlib import Path
from typing import get_args

import pytest

import toolrail
from tests.agents import last_texts, outcomes
from toolrail import events
from toolrail.core import vocabulary
from toolrail.testing import Call, FakeClaude
from toolrail.testing.lint import lint

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    text = page.read_text()
    for match in re.finditer(r"^```python\n(.*?)^```", text, re.M | re.S):
        yield "\n" * text.count("\n", 0, match.start(1)) + match[1]  # so that errors name the page's line


def refunds_when_asked(request):
    if any("Please refund" in text for text in last_texts(request)):
        return Call("create_refund", {"order_id": "ORD-088412"})
    return "Noted."


async def run_page(page, monkeypatch):
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    for source in examples(page):
        code = compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        pending = eval(code, vars(module))
        if inspect.iscoroutine(pending):
            await pending
    return module


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if any(examples(page))], ids=lambda page: page.name
)
def test_a_pages_examples_pass_their_own_assertions(page, monkeypatch):
    assert vars(asyncio.run(run_page(page, monkeypatch))).keys() > {"__name__"}


def test_the_readme_example_pays_a_refund_and_the_tutorial_runs_after_it(monkeypatch):
    with FakeClaude(refunds_when_asked).serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
        agent = asyncio.run(run_page(PAGES[0], monkeypatch)).agent
        stranger = agent.run_sync("Please refund it", user="stranger")
    assert outcomes(stranger) == ["vetoed"] and "no such order" in stranger.calls[0].error
    assert "no-ownership-check" not in [finding.rule for finding in asyncio.run(lint(agent)).findings]
    [call] = toolrail.Journal().calls(user="cust-1")
    assert (call.output, call.decided_by) == ("Refunded 40.00 EUR", "ops")

    tutorial = "".join(examples(ROOT / "docs/getting-started.md"))
    for _ in range(2):  # as pasted into a file, beside the journal that the README has left
        done = subprocess.run([sys.executable, "-c", tutorial], capture_output=True, text=True)
        assert (done.stderr, done.stdout.splitlines()[-1]) == ("", "80 euros are on their way.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_lists_every_word_that_a_program_can_meet():
    reference = (ROOT / "docs/reference.md").read_text()
    words = [
        word for kind in (vocabulary.Outcome, vocabulary.Status, vocabulary.Reason) for word in get_args(kind)
    ]
    words += [kind.kind for kind in get_args(events.Event)]
    words += list(inspect.signature(toolrail.Agent).parameters)
    assert [word for word in words if f"`{word}`" not in reference] == []


def test_each_guarantee_names_tests_that_exist():
    defined = {
        name
        for file in (ROOT / "tests").rglob("test_*.py")
        for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    assert named and named - defined == set()
