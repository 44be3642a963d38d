import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from toolrail.core import lifecycle
from toolrail.core.lifecycle import STAGES
from toolrail.core.vocabulary import Decision, Outcome


def reachable(start, avoiding=None):
    found, todo = {start}, [start]
    while todo:
        new = set(STAGES[todo.pop()].moves) - found - {avoiding}
        found |= new
        todo += new
    return found


def test_every_outcome_has_a_stage_and_can_be_reached():
    assert set(STAGES) == set(get_args(Outcome)) == reachable("queued")
    assert set(get_args(Decision)) <= set(STAGES)


@pytest.mark.parametrize("outcome", lifecycle.outcomes(lambda stage: stage.is_open))
def test_an_open_call_can_be_closed(outcome):
    assert any(not STAGES[later].is_open for later in reachable(outcome))


@pytest.mark.parametrize("outcome", lifecycle.outcomes(lambda stage: not stage.is_open))
def test_only_doubt_reopens_a_closed_call(outcome):
    assert set(STAGES[outcome].moves) <= {"unknown"}


def test_a_call_in_doubt_is_never_started_again():
    assert "running" not in reachable("unknown")


def test_a_gated_call_starts_only_through_an_approval():
    assert "running" not in reachable("pending_approval", avoiding="approved")
    assert "running" not in reachable("pending_confirmation", avoiding="confirmed")


FORBIDDEN_MOVE = """
from toolrail import Agent, tool
from toolrail.core import lifecycle
from toolrail.testing import Call, FakeClaude

lifecycle.may_move = lambda before, after: after != "running"
pay = tool(effect="write", name="pay", description="Pays.")(lambda: print("paid"))
claude = FakeClaude([Call("pay"), "Done."])
Agent("shop", tools=[pay], client=claude.client(), db=":memory:").run_sync("Pay")
"""


@pytest.mark.long
def test_a_forbidden_move_is_refused_also_when_python_drops_assertions():
    ran = subprocess.run([sys.executable, "-O", "-c", FORBIDDEN_MOVE], capture_output=True, text=True)
    assert "cannot go from queued to running" in ran.stderr and ran.stdout == ""


def test_the_manual_explains_every_outcome():
    reference = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    assert set(STAGES) <= set(re.findall(r"`(\w+)`", reference))
