"""toolrail under the faults. Each library has a `Desk` like this one, holding one conversation."""

import asyncio
from typing import ClassVar

from anthropic import AsyncAnthropic

from benchmarks import shop
from benchmarks.faults.stage import CAP, COMPACT_AT, THRESHOLD, TIMEOUT
from toolrail import Agent, Context, Limits, Money, Quote, ToolError, tool
from toolrail.rules import Once, Total


def verified_refund(stage):
    def find(ctx, arguments):
        if receipt := stage.find(ctx.idempotency_key):
            return receipt
        raise ToolError("There is no such refund.")

    @tool(effect="write", timeout=TIMEOUT, verify=find)
    async def refund(ctx: Context, order_id: str, amount: float) -> str:
        """Pays money back for an order."""
        return await stage.pay(amount, ctx.idempotency_key)

    return refund


def quoted_refund(stage):
    def price(ctx, arguments):
        return Quote("Refund the order", pays=Money(str(stage.price), "EUR"))

    @tool(effect="write", approval=True, quote=price)
    async def refund(ctx: Context, order_id: str) -> str:
        """Pays money back for an order."""
        return await stage.pay(ctx.quote.pays.amount)

    return refund


def tools(stage):
    lookup, refund = stage.tools()
    lookup = tool(effect="read", timeout=TIMEOUT, max_calls=10)(lookup)
    refund = tool(effect="write", approval=stage.fault in ("approval", "child"))(refund)
    match stage.fault:
        case "split":
            total = Total("amount", at_most=THRESHOLD, otherwise="approval")
            return [lookup, refund.replace(rules=[total])]
        case "child":
            billing = Agent("billing", model=shop.MODEL, max_tokens=shop.MAX_TOKENS, tools=[refund])
            return [lookup, billing.as_tool("Handles billing.")]
        case "confirm":
            return [lookup, verified_refund(stage)]
        case "price":
            return [lookup, quoted_refund(stage)]
        case "rule" if stage.has_rule:
            return [lookup, refund.replace(rules=[Once("order_id")])]
    return [lookup, refund]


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
        "split": '`Total(otherwise="approval")`, which adds up the amounts of each user',
        "window": "`compact=`",
        "child": "`as_tool`, and `approve` on the parent",
        "confirm": "`verify=`, which is asked once twice the tool's timeout has passed",
        "price": "`quote=` with `approval=True`",
        "rule": '`Once("order_id")`',
    }

    def __init__(self, stage):
        self.stage, self.shown = stage, []

    async def open(self):
        self.agent = Agent(
            "support",
            model=shop.MODEL,
            max_tokens=shop.MAX_TOKENS,
            tools=tools(self.stage),
            compact=COMPACT_AT if self.stage.fault == "window" else True,
            client=AsyncAnthropic(base_url=self.stage.url),
            db=self.stage.folder / "toolrail.db",
            limits=Limits(usd=CAP if self.stage.fault == "cap" else None),
            on_event=lambda event: self.shown.append(event.text) if event.kind == "text" else None,
        )
        self.pending = self.agent.journal.approvals()

    async def ask(self, text):
        return (await self.agent.run(text, user="customer", conversation=self.stage.chat)).status

    async def cancel(self, task):
        task.cancel()

    async def recover(self):
        if self.stage.fault == "confirm":
            await self.agent.resume(self.stage.chat)
            await asyncio.sleep(2 * TIMEOUT)  # until `verify` is due
        return (await self.agent.resume(self.stage.chat)).status

    async def approve(self):
        return (await self.agent.approve(self.pending[0].id, by="reviewer")).status
