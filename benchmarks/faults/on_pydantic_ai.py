"""pydantic-ai under the faults. Storing a conversation is its caller's job, so here it is a file."""

from decimal import Decimal
from typing import ClassVar

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CancellationToken,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    RunContext,
    Tool,
    ToolFailed,
    UsageLimits,
    capture_run_messages,
)
from pydantic_ai.capabilities import CompactionThreshold, NativeCompaction

from benchmarks.contestants.on_pydantic_ai import model, text_to
from benchmarks.faults.stage import ASK, CAP, COMPACT_AT, RECEIPT, TIMEOUT


def validator(stage, step):
    @step
    async def todays_price():
        return stage.price

    async def check(ctx: RunContext, order_id: str, amount: float) -> None:
        refunded = RECEIPT.encode() in ModelMessagesTypeAdapter.dump_json(ctx.messages)
        if objection := stage.objection(amount, await todays_price(), refunded=refunded):
            raise ToolFailed(objection)

    return check if stage.fault == "price" or stage.has_rule else None


def build(stage, lookup, write, capabilities=(), step=lambda function: function):
    """`write` is the refund, or the tool that hands it to a child agent."""
    if stage.fault == "window":
        capabilities = [*capabilities, CompactionThreshold(tokens=COMPACT_AT), NativeCompaction()]
    return Agent(
        model(stage.url),
        name="support",
        tools=[
            Tool(lookup, timeout=TIMEOUT),
            Tool(
                write,
                requires_approval=stage.fault in ("approval", "price"),
                args_validator=validator(stage, step),
            ),
        ],
        output_type=[str, DeferredToolRequests],
        capabilities=capabilities,
    )


def build_child(stage, refund, capabilities=()):
    return Agent(
        model(stage.url),
        name="billing",
        tools=[Tool(refund, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=capabilities,
    )


def billing_agent(stage, refund):
    """A child's pause does not reach its parent by itself, so this tool stores it and passes it up."""
    child, saved = build_child(stage, refund), stage.folder / "billing.json"

    async def billing(ctx: RunContext, message: str) -> str:
        """Handles billing."""
        if ctx.tool_call_approved:
            history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes())
            decisions = approving(history[-1].tool_calls)
            result = await child.run(message_history=history, deferred_tool_results=decisions)
        else:
            result = await child.run(message)
        if isinstance(result.output, DeferredToolRequests):
            saved.write_bytes(result.all_messages_json())
            raise ApprovalRequired
        return result.output

    return billing


def limits(stage):
    if stage.fault == "cap":
        return UsageLimits(cost_limit=Decimal(str(CAP)), count_tokens_before_request=True)
    if stage.fault == "split":
        return UsageLimits(tool_calls_limit=1)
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
        "split": "`tool_calls_limit`: one call in a run, of any tool and amount",
        "window": "`CompactionThreshold` with `NativeCompaction`",
        "child": "the caller's tool stores the child's messages, and raises `ApprovalRequired`",
        "confirm": "the message is sent again, and the tool first looks for its order and amount",
        "price": "the amount is an argument, which an `args_validator` compares with today's price",
        "rule": "an `args_validator` looks for a receipt in the conversation's messages",
    }

    def __init__(self, stage):
        self.stage, self.shown = stage, []
        self.saved = stage.folder / f"{stage.chat}.json"

    async def open(self):
        lookup, refund = self.stage.tools()
        write = billing_agent(self.stage, refund) if self.stage.fault == "child" else refund
        self.agent = build(self.stage, lookup, write)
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
