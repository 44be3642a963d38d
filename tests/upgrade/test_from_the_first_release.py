"""What the first release wrote still works. That release comes from git."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.agents import outcomes
from tests.upgrade import shop

RELEASE = "ba3b516"
APP = f"{shop.__file__}:agent"


def extract(commit, folder):
    git = ["git", "-C", Path(__file__).parents[2], "archive", "--format=zip", commit, "src", "docs"]
    try:
        archive = subprocess.run(git, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"this copy has no git history with {commit}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return folder


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return extract(RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )


async def test_an_approval_a_doubt_and_a_crashed_run_carry_on(release, db):
    assert python(shop.__file__, PYTHONPATH=str(release / "src"), TOOLRAIL_DB=db).returncode == 9
    async with shop.agent.replace(db=db) as agent:
        assert [outcomes(result) for result in await agent.resume_due()] == [["unknown"]]
        approval, *reviews = agent.journal.approvals()
        assert outcomes(await agent.approve(approval.id, by="ops")) == ["ok"]
        for review in reviews:
            assert outcomes(await agent.resolve(review.call_id, happened=True, by="ops")) == ["happened"]
        for conversation in ("lookup", "refund", "charge", "ship"):
            assert (await agent.run("Hello", user="erika", conversation=conversation)).text == "Noted."
    assert Path("ledger").read_text().splitlines() == ["charge", "ship", "refund erika@example.org"]
    assert shop.claude.refused == []

    refused = python("-m", "toolrail", "log", PYTHONPATH=str(release / "src"), TOOLRAIL_DB=db)
    assert "written by a newer toolrail" in refused.stderr


def test_a_recording_replays_and_its_case_file_passes(release):
    then = {"PYTHONPATH": str(release / "src")}
    python(shop.__file__, **then)
    assert python("-m", "toolrail", "record", "lookup", "refund", "charge", **then).returncode == 0
    assert (
        python("-m", "toolrail", "record", "lookup", "refund", "--as-cases", "old.yaml", **then).returncode
        == 0
    )
    for command in (["replay", APP, "recordings", "--offline"], ["test", APP, "old.yaml"]):
        done = python("-m", "toolrail", *command)
        assert done.returncode == 0, done.stdout + done.stderr
