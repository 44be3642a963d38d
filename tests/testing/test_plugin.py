import os
import subprocess
import sys
from pathlib import Path

import pytest

APP = """
from tests.testing.cases.shop import LOOKUP, agent_with, stepping
agent = agent_with(stepping(LOOKUP))
"""
CASES = """
- {name: looks up, messages: Hi, must_call: lookup_order}
- {name: refunds, messages: Hi, must_call: create_refund}
"""


def run_pytest(folder, *arguments):
    root = Path(__file__).parents[2]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(root)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "toolrail.testing.plugin",
        "--strict-markers",
        *arguments,
    ]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def test_each_case_is_a_test_and_a_mistake_stops_only_its_file(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "pytest.ini").write_text("[pytest]\ntoolrail_app = app.py:agent\ntoolrail_repeat = 9\n")
    (folder := tmp_path / "checks").mkdir()
    (folder / "shop.cases.yaml").write_text(CASES)
    (folder / "typo.cases.yaml").write_text(CASES.replace("create_refund", "refund"))
    (folder / "other.yaml").write_text("not: cases")
    options = "--toolrail-repeat=2", "--toolrail-max-failure-rate=10%", "--continue-on-collection-errors"
    shown = run_pytest(folder, "-v", "-m", "toolrail", *options)
    assert "shop.cases.yaml::looks up PASSED" in shown and "shop.cases.yaml::refunds FAILED" in shown
    assert "limit 10%" in shown and "2× create_refund was not called." in shown
    assert 'typo.cases.yaml:3: The agent has no tool "refund"' in shown
    assert "1 failed, 1 passed, 1 error" in shown and "Traceback" not in shown


def test_without_an_app_it_collects_and_imports_nothing(tmp_path):
    (tmp_path / "cases.yaml").write_text(CASES)
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    ours = {name for name in sys.modules if name.startswith('toolrail')}\n"
        "    assert ours == {'toolrail', 'toolrail.errors', 'toolrail.testing', 'toolrail.testing.plugin'}\n"
    )
    shown = run_pytest(tmp_path)
    assert "collected 1 item" in shown and "1 passed" in shown


@pytest.mark.long
def test_xdists_workers_get_equal_shares_of_the_cap(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "cases.yaml").write_text(CASES)
    options = "--toolrail-app=app.py", "--toolrail-max-usd=0.001", "-k", "looks"
    assert "spending cap of $0.001." in run_pytest(tmp_path, *options)
    assert "spending cap of $0.0005." in run_pytest(tmp_path, *options, "-p", "xdist.plugin", "-n", "2")
