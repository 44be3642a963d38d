"""pydantic-ai under the faults. Storing a conversation is its caller's job, so here it is a file."""

from decimal import Decimal
from typing import ClassVar

from pydantic_ai import (
    Agent,
    CancellationToken,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    Tool,
    UsageLimits,
    capture_run_messages,
)

from benchmarks.contestants.on_pydantic_ai import model, text_to
from benchmarks.faults.stage import ASK, CAP, TIMEOUT


def build(stage, lookup, refund, **settings):
    return Agent(
        model(stage.url),
        name="support",
        tools=[Tool(lookup, timeout=TIMEOUT), Tool(refund, requires_approval=stage.fault == "approval")],
        output_type=[str, DeferredToolRequests],
        **settings,
    )


def limits(stage):
    if stage.fault == "cap":
        return UsageLimits(cost_limit=Decimal(str(CAP)), count_tokens_before_request=True)
    return None


def approving(calls):
    return DeferredToolResults(approvals={call.tool_call_id: True for call in calls})


class Desk:
    SETTINGS: ClassVar = {
        "truncated": "default, continuing from `capture_run_messages`",
        "hung": "`timeout=` on the tool",
        "cancel": "`CancellationToken`, continuing from the run's messages",
        "kill-inside": "not durable by design, so the message is sent again",
        "kill-after": "not durable by design, so the message is sent again",
        "approval": "`requires_approval`; its docs leave claiming the paused run to the caller",
        "email": "has no redaction built in",
        "cap": "`cost_limit` with `count_tokens_before_request`",
    }

    def __init__(self, stage):
        self.stage, self.shown = stage, []
        self.saved = stage.folder / "messages.json"

    async def open(self):
        self.agent = build(self.stage, *self.stage.tools())
        stored = self.saved.read_bytes() if self.saved.exists() else b"[]"
        self.history = ModelMessagesTypeAdapter.validate_json(stored)

    async def ask(self, text, **options):
        self.token = CancellationToken()
        with capture_run_messages() as messages:
            try:
                await self.agent.run(
                    text,
                    message_history=self.history,
                    usage_limits=limits(self.stage),
                    cancellation_token=self.token,
                    event_stream_handler=text_to(self.shown.append),
                    **options,
                )
            finally:
                self.history = list(messages)
                self.saved.write_bytes(ModelMessagesTypeAdapter.dump_json(self.history))

    async def cancel(self, task):
        self.token.cancel()

    async def recover(self):
        await self.ask(ASK)

    async def approve(self):
        await self.ask(None, deferred_tool_results=approving(self.history[-1].tool_calls))
