"""One workflow per conversation, so that one worker at a time advances it. It knows only its number.

Running workflows are replayed against this code, and workers of two releases may share a queue. So its names
and the order of its commands are a stored format: change them only behind `workflow.patched`.
"""

import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

ADVANCE = "advance"

SILENCE = timedelta(seconds=5)
"""How long a worker may go unheard before its work is given to another."""

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0
PASSES_PER_HISTORY = 25

_AT_ONCE = RetryPolicy(initial_interval=timedelta(seconds=0.1), maximum_interval=timedelta(seconds=10))


@dataclass
class Job:
    """What a workflow carries from one pass to the next."""

    conversation: int
    """Its number in the journal. An id may name a person, and no erasure reaches Temporal's history."""
    resume: bool = False
    """A sender asks again for a run that an API error paused, which is not due by itself."""
    pause: float = FIRST_PAUSE
    """Seconds to wait if the next pass fails."""


@workflow.defn(name="toolrail.conversation", sandboxed=False)
class ConversationWorkflow:
    """Has a worker advance one conversation whenever it is woken."""

    def __init__(self) -> None:
        self._woken = self._resume = False

    @workflow.signal
    def wake(self, resume: bool) -> None:
        self._woken = True
        self._resume |= resume

    @workflow.run
    async def run(self, job: Job) -> None:
        """Temporal does not let a workflow close over a signal that it has not seen, so none is lost."""
        for _ in range(PASSES_PER_HISTORY):
            job.resume |= self._resume
            self._woken = self._resume = False
            if await self._advance(job):
                job = Job(job.conversation)
                if not self._woken:
                    return
            else:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=job.pause)
                job.pause = min(job.pause * 2, LONGEST_PAUSE)
        job.resume |= self._resume
        workflow.continue_as_new(job)

    async def _advance(self, job: Job) -> bool:
        """Temporal retries for a worker that was lost. Other failures wait above, where a signal is heard."""
        try:
            await workflow.execute_activity(
                ADVANCE,
                args=[job.conversation, job.resume],
                start_to_close_timeout=timedelta(days=7),
                heartbeat_timeout=SILENCE,
                retry_policy=_AT_ONCE,
            )
        except ActivityError:
            return False
        return True
