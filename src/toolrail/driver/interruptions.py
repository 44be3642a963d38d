"""Calls that another driver started and never finished."""

import asyncio
import os
import socket
import time

from toolrail.config.delegates import delegate_of
from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.state import Call
from toolrail.driver.driver import Driver
from toolrail.tools import Tool

MAX_STARTS = 3
"""A call that keeps taking its process down is given up."""
_LATE_GRACE = 1.0  # for a displaced driver to post its result


def may_run_again(driver: Driver, call: Call, tool: Tool | None) -> bool:
    """In a run that must stop, only what a person agreed to may, and an agent, which then stops too."""
    assert call.started is not None
    if tool is None or (driver.must_stop and not (call.agreed or delegate_of(tool))):
        return False
    return tool.effect == call.started.effect != "write" and call.starts < MAX_STARTS


async def give_up(driver: Driver, call: Call) -> None:
    """For a call that another driver started and that must not be started again."""
    assert call.started is not None
    if call.may_have_acted and not _is_dead(driver, call.started):
        while call.outcome == "running" and time.time() < call.started.deadline + _LATE_GRACE:
            driver.shutdown.check()
            await asyncio.sleep(0.2)
            await driver.read_mail()
    if call.outcome == "running":
        driver.add(interrupted(call))


def this_process() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


def _is_dead(driver: Driver, started: e.CallStarted) -> bool:
    """Whether the driver that started a call is known to be gone. Getting its file lock proves that.
    Getting its advisory lock does not, since a restart of the server frees it too."""
    if not (started.locked and driver.locks.die_with_process):
        return False
    if not driver.writer.database.postgres or started.process == this_process():
        return True
    pid, _, host = (started.process or "").partition("@")
    if host == socket.gethostname():
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def interrupted(call: Call) -> e.CallFinished:
    if call.may_have_acted:
        text = prompts.unknown(call.tool, "was interrupted")
        return e.CallFinished(
            call.id, "unknown", text, error="Its process stopped before it had a result.", attempts=1
        )
    return e.CallFinished(call.id, "cancelled", prompts.CANCELLED)
