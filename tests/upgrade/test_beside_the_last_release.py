"""A process of the last release that outlives an upgrade finishes its write, and starts no more."""

import os
import subprocess
import sys

from tests.upgrade.test_from_the_first_release import extract
from toolrail.journal.db.database import upgrade

RELEASE = "35a77fd"

STILL_RUNNING = """
from toolrail import Agent, JournalError, tool
from toolrail.testing import Call, FakeClaude

@tool(effect="write")
def pay() -> str:
    "Pays, once the test has migrated the journal."
    print("paying", flush=True)
    return input()

agent = Agent("shop", tools=[pay], client=FakeClaude([Call("pay", {}), "Paid."]).client())
print(agent.run_sync("Pay", conversation="c").calls[0].outcome)
for more in (lambda: agent.run_sync("Pay"), lambda: agent.run_sync("Pay", conversation="c")):
    try:
        more()
    except JournalError:
        print("refused")
"""


def test_a_process_that_was_left_running_finishes_its_write_and_takes_up_nothing_new(db, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(extract(RELEASE, tmp_path) / "src"), "TOOLRAIL_DB": db}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STILL_RUNNING], env=environment, text=True, **pipes) as old:
        assert old.stdout.readline() == "paying\n"
        assert upgrade(db).before == "0003"
        assert old.communicate("paid\n")[0].split() == ["ok", "refused", "refused"]
