"""Real Django, with and without real gevent."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

WORKED = {"answer": ["ok", "pending_approval"], "requests": 3, "refunds": 1}


def run_app(folder, *flags, **env):
    command = [sys.executable, Path(__file__).with_name("django_app.py"), folder, *flags]
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_a_tool_a_guard_and_an_approval_function_may_use_the_orm(tmp_path):
    assert run_app(tmp_path) == WORKED


@pytest.mark.parametrize("flags", [[], ["--asyncio"]])
@pytest.mark.long
def test_under_gevent_a_run_is_refused_by_name_and_the_orm_keeps_working(tmp_path, flags):
    printed = run_app(tmp_path, "--gevent", *flags)
    assert printed.pop("answer").startswith("Under gevent, Django")
    assert printed == {"requests": 0, "refunds": 0}


@pytest.mark.long
def test_under_gevent_it_works_with_the_setting_that_the_refusal_names(tmp_path):
    assert run_app(tmp_path, "--gevent", DJANGO_ALLOW_ASYNC_UNSAFE="true") == WORKED
