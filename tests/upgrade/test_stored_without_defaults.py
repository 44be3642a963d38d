"""Calls that `35a77fd` stored lack their defaults."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents import outcomes
from tests.upgrade import defaults_app


async def test_an_approval_runs_or_says_why_not_and_a_doubt_still_blocks(sqlite_db, tmp_path):
    git = ["git", "-C", Path(__file__).parents[2], "archive", "35a77fd", "src"]
    archive = subprocess.run(git, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history with 35a77fd")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    then = {"PYTHONPATH": str(tmp_path / "src"), "TOOLRAIL_DB": str(sqlite_db)}
    subprocess.run([sys.executable, defaults_app.__file__], env=os.environ | then, check=True)

    async with defaults_app.agent.replace(db=sqlite_db) as agent:
        waiting = {approval.tool: approval for approval in agent.journal.approvals()}
        assert (waiting["typed"].arguments, waiting["program"].arguments) == ({"it": {}}, {})
        assert (await agent.approve(waiting["typed"].id, by="ops")).calls[0].output == 500

        await agent.approve(waiting["program"].id, by="ops")
        [again] = [approval for approval in agent.journal.approvals() if approval.tool == "program"]
        assert again.arguments == {"euros": 500} and "have changed" in again.cause
        assert (await agent.approve(again.id, by="ops")).calls[0].output == "500\n"

        assert outcomes(await agent.run("failing", user="erika")) == ["blocked"]
