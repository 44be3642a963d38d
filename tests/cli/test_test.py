import json
import os
import re
import signal
import subprocess
import sys
import threading
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.testing.cases.shop import LOOKUP, REFUND, agent_with, stepping
from toolrail.cli import main
from toolrail.testing import Call, FakeClaude, Fault, Reply

CASES = """
- name: question
  messages: [Where is ORD-1?]
  must_call: [lookup_order]
- name: refund
  messages: [Refund ORD-1]
  must_call: [lookup_order, create_refund]
  expect_status: pending_approval
"""
OUTPUTS = "--save", "out/r.json", "--junit", "out/r.xml", "--html", "out/r.html"
MARKUP = '</dd><img src=x onerror="1"> [bold]&amp; ]]> \x1b[2J\x00\uffff'


@pytest.fixture
def toolrail_test(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    Path("cases.yaml").write_text(CASES)

    def run(script, *arguments):
        monkeypatch.setattr("toolrail.cli.testing.load_agent", lambda app: agent_with(script))
        monkeypatch.setattr(sys, "argv", ["toolrail", "test", "app.py:agent", "cases.yaml", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, re.sub(" +", " ", "".join(capsys.readouterr()))

    return run


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_a_good_agent_exits_with_0(toolrail_test):
    code, shown = toolrail_test(stepping(LOOKUP, REFUND), "--repeat", "2")
    assert code == 0 and "refund pass 0/2 0% 0–66%" in shown and "2 passed; 4 runs" in shown


def test_json_is_alone_on_stdout_whatever_is_printed(toolrail, support):
    support(stepping(Call("search_orders")), guards=[lambda ctx, call: not print("checking")])
    Path("cases.yaml").write_text("- {messages: Hi, user: CUST-00123, must_call: search_orders}")
    code, out, err = toolrail("test", "support_app", "--json", "cases.yaml", "--save", "r.json")
    assert (code, err, json.loads(out)["verdict"]) == (0, "checking\n", "passed")
    assert out == Path("r.json").read_text()


def test_a_regression_exits_with_1_and_is_in_every_output(toolrail_test):
    code, shown = toolrail_test(stepping(REFUND, LOOKUP), "--repeat", "2", *OUTPUTS)
    problem = "create_refund was called before lookup_order, not after it."
    assert code == 1 and f"2× {problem}" in shown and "refund FAIL 2/2 100% 34–100%" in shown

    question, refund = json.loads(Path("out/r.json").read_text())["cases"]
    assert (question["verdict"], refund["verdict"], refund["interval"]) == ("passed", "failed", [0.3424, 1])
    steps = [(step.get("tool", step["role"]), step.get("handling")) for step in refund["runs"][0]["trace"]]
    assert steps == [("user", None), ("create_refund", "gated"), ("lookup_order", "ran"), ("assistant", None)]

    junit = ElementTree.parse("out/r.xml").getroot()
    assert (junit.get("tests"), junit.get("failures"), junit.get("errors")) == ("2", "1", "0")
    assert problem in junit.find(".//testcase[@name='refund']/failure").text

    page = Page("out/r.html")
    assert problem in page.text and page.tags.count("dl") == 2 and ("cx", "100.00%") in page.attributes
    assert all(value.startswith("#") for key, value in page.attributes if key in ("href", "src"))
    assert not any("ada@example.org" in path.read_text() for path in Path("out").iterdir())


def test_text_stays_text_in_every_output(toolrail_test):
    Path("cases.yaml").write_text(
        json.dumps([{"name": MARKUP, "messages": [MARKUP], "must_say": "x" + MARKUP}])
    )
    code, shown = toolrail_test(stepping([MARKUP, Call("create_ticket", {"customer_id": MARKUP})]), *OUTPUTS)
    visible = '</dd><img src=x onerror="1"> [bold]&amp; ]]> \\x1b[2J\\x00\\uffff'
    assert code == 1 and visible in shown and "\x1b" not in shown
    assert ElementTree.parse("out/r.xml").find(".//testcase").get("name") == visible
    assert json.loads(Path("out/r.json").read_text())["cases"][0]["name"] == MARKUP
    page = Page("out/r.html")
    assert visible in page.text and "img" not in page.tags


def test_models_stand_side_by_side_against_a_baseline(toolrail_test):
    options = "--only", "QUEST", "--repeat", "4", "--max-failure-rate", "100%"
    assert toolrail_test(stepping(LOOKUP), *options, "--save", "before.json")[0] == 0
    models = "--model", "claude-haiku-5-5", "--model", "claude-opus-5-6"
    script = stepping(lambda request: LOOKUP if "opus" in request["model"] else "No idea.")
    code, shown = toolrail_test(script, *options, *models, "--baseline", "before.json", *OUTPUTS)
    assert code == 1 and "question 4/4 (51–100%) FAIL 0/4 (0–49%) pass" in shown and "0/4, now worse" in shown
    assert re.search(r"claude-opus-5-6 0/4 0% \$0\.\d+ [\d.]+ s [\d.]+ s", shown)
    assert len(ElementTree.parse("out/r.xml").findall("testsuite")) == 2


@pytest.mark.parametrize(
    ("script", "options", "says"),
    [
        (lambda request: Fault.status(401), (), "The API key was not accepted"),
        (stepping(), ("--max-usd", "0.001"), "could have passed the spending cap of $0.001."),
    ],
)
def test_undecided_cases_exit_with_2(toolrail_test, script, options, says):
    code, shown = toolrail_test(script, *options, *OUTPUTS)
    assert code == 2 and says in shown and "2 incomplete" in shown
    assert ElementTree.parse("out/r.xml").getroot().get("errors") == "2"
    assert says in Page("out/r.html").text


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (("--repeat", "0"), "from 1 to 1,000"),
        (("--max-failure-rate", "10"), "such as 0.1 or 10%"),
        (("--max-failure-rate", "nan"), "such as 0.1 or 10%"),
        (("--max-failure-rate", "0,1"), "such as 0.1, or 10%"),
        (("--max-usd", "inf"), "an amount of dollars"),
        (("--only", "refnud"), "No case has 'refnud'"),
        (("--baseline", "cases.yaml"), "is not a baseline"),
        (("--save", "cases.yaml"), "would be overwritten"),
        (("--html", "cases.yaml/report.html"), "cannot be written"),
        (("--html", "."), "cannot be written"),
        (("absent.yaml",), "absent.yaml cannot be read"),
    ],
)
def test_a_bad_option_is_refused_before_any_request(toolrail_test, options, says):
    fake = FakeClaude([])
    code, shown = toolrail_test(fake, *options)
    assert (code, fake.requests) == (2, []) and says in shown


@pytest.mark.long
def test_ctrl_c_keeps_the_runs_that_were_paid_for(tmp_path):
    (tmp_path / "app.py").write_text("from toolrail import Agent\nagent = Agent('plain')")
    (tmp_path / "cases.yaml").write_text("- {messages: Hi, must_say: Hello}")
    stuck = threading.Event()
    fake = FakeClaude(["Hello.", "Hello.", lambda request: stuck.set() or Reply("Hello.", delay=60)])
    # A shell that runs tests in the background has them ignore Ctrl-C.
    start = "import signal, toolrail.cli; signal.signal(2, signal.default_int_handler); toolrail.cli.main()"
    command = "test", "app.py", "cases.yaml", "--repeat", "9", "--concurrency", "1", "--save", "r.json"
    with fake.serve() as url:
        env = {**os.environ, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "fake"}
        with subprocess.Popen([sys.executable, "-c", start, *command], cwd=tmp_path, env=env) as process:
            assert stuck.wait(120)
            process.send_signal(signal.SIGINT)
    [case] = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert (process.returncode, case["passed"], case["not_run"], case["verdict"]) == (130, 2, 7, "incomplete")
    assert not (tmp_path / "toolrail.db").exists()
