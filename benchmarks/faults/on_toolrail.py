"""toolrail under the faults. Each library has a `Desk` like this one, holding one conversation."""

from typing import ClassVar

from anthropic import AsyncAnthropic

from benchmarks import shop
from benchmarks.faults.stage import CAP, TIMEOUT
from toolrail import Agent, Limits, tool


class Desk:
    SETTINGS: ClassVar = {
        "truncated": "default",
        "hung": "`timeout=` on the tool",
        "cancel": "cancel the task",
        "kill-inside": '`effect="write"`, then `resume`',
        "kill-after": '`effect="write"`, then `resume`',
        "approval": "`approval=True`, and `approve` in each",
        "email": "default",
        "cap": "`Limits(usd=)`",
    }

    def __init__(self, stage):
        self.stage, self.shown = stage, []

    async def open(self):
        lookup, refund = self.stage.tools()
        self.agent = Agent(
            "support",
            model=shop.MODEL,
            max_tokens=shop.MAX_TOKENS,
            tools=[
                tool(effect="read", timeout=TIMEOUT, max_calls=10)(lookup),
                tool(effect="write", approval=self.stage.fault == "approval")(refund),
            ],
            client=AsyncAnthropic(base_url=self.stage.url),
            db=self.stage.folder / "toolrail.db",
            limits=Limits(usd=CAP if self.stage.fault == "cap" else None),
            on_event=lambda event: self.shown.append(event.text) if event.kind == "text" else None,
        )
        self.pending = self.agent.journal.approvals()

    async def ask(self, text):
        return (await self.agent.run(text, user="customer", conversation="ticket")).status

    async def cancel(self, task):
        task.cancel()

    async def recover(self):
        return (await self.agent.resume("ticket")).status

    async def approve(self):
        return (await self.agent.approve(self.pending[0].id, by="reviewer")).status
