import subprocess
import sys

import pytest


@pytest.mark.long
@pytest.mark.timeout(900)
def test_500_conversations_at_once_lose_nothing(db, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.load", "--conversations", "500", "--db", db],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    # On a busy machine a connection to the API may time out, and the retry is logged.
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "| nothing |" in done.stdout
