"""LangChain's agent under the faults, with a SQLite checkpointer that is written before each next step."""

from contextlib import AsyncExitStack
from typing import ClassVar

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    wrap_tool_call,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Command

from benchmarks.contestants.on_langchain import checkpointer, model
from benchmarks.faults.stage import COMPACT_AT, RECEIPT, TIMEOUT


def checking(stage):
    @wrap_tool_call
    async def check(request, handler):
        call, refunded = request.tool_call, any(RECEIPT in it.text for it in request.state["messages"])
        if objection := stage.objection(call["args"]["amount"], stage.price, refunded=refunded):
            return ToolMessage(objection, tool_call_id=call["id"], status="error")
        return await handler(request)

    return check


def middleware(stage):
    match stage.fault:
        case "approval":
            return [HumanInTheLoopMiddleware({"refund": True})]
        case "price":
            return [HumanInTheLoopMiddleware({"refund": True}), checking(stage)]
        case "rule" if stage.has_rule:
            return [checking(stage)]
        case "email":
            return [PIIMiddleware("email", apply_to_output=True)]
        case "split":
            return [ToolCallLimitMiddleware(tool_name="refund", thread_limit=1)]
        case "window":
            return [
                SummarizationMiddleware(
                    model(stage.url), trigger=("tokens", COMPACT_AT), keep=("messages", 4)
                )
            ]
    return []


def billing_agent(stage, refund):
    child = create_agent(model(stage.url), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])

    async def billing(message: str) -> str:
        """Handles billing."""
        return (await child.ainvoke({"messages": [message]}))["messages"][-1].text

    return billing


def keyed_refund(stage):
    async def refund(order_id: str, amount: float, runtime: ToolRuntime) -> str:
        """Pays money back for an order."""
        return await stage.pay_unless_found(amount, runtime.tool_call_id)

    return refund


def tools(stage):
    lookup, refund = stage.tools()
    match stage.fault:
        case "child":
            return [lookup, billing_agent(stage, refund)]
        case "confirm":
            return [lookup, keyed_refund(stage)]
    return [lookup, refund]


class Desk:
    SETTINGS: ClassVar = {
        "truncated": "default",
        "hung": "`step_timeout` on the graph",
        "cancel": "cancel the task, continuing the same thread",
        "kill-inside": '`durability="sync"`; a node is at least once by design',
        "kill-after": '`durability="sync"`, resuming the thread',
        "approval": "`HumanInTheLoopMiddleware`; the library has no lock on a thread",
        "email": "`PIIMiddleware` with `apply_to_output`",
        "cap": "has no dollar cap; `ModelCallLimitMiddleware` counts requests",
        "split": "`ToolCallLimitMiddleware`: one refund in a thread, of any amount",
        "window": "`SummarizationMiddleware`",
        "child": "an agent called in a tool, whose interrupt reaches the parent's thread",
        "confirm": "the node runs again, and the tool first looks for its `tool_call_id`",
        "price": "the amount is an argument, which a `wrap_tool_call` hook compares with today's price",
        "rule": "a `wrap_tool_call` hook looks for a receipt in the thread's messages",
    }

    def __init__(self, stage):
        self.stage, self.shown, self.resources = stage, [], AsyncExitStack()

    async def open(self):
        self.agent = create_agent(
            model(self.stage.url),
            tools(self.stage),
            middleware=middleware(self.stage),
            checkpointer=await self.resources.enter_async_context(checkpointer(self.stage.folder)),
        )
        if self.stage.fault == "hung":
            self.agent.step_timeout = TIMEOUT

    async def _run(self, given):
        thread = {"configurable": {"thread_id": self.stage.chat}}
        async for message, _ in self.agent.astream(given, thread, stream_mode="messages", durability="sync"):
            if isinstance(message, AIMessage):
                self.shown.append(str(message.text))

    async def ask(self, text):
        await self._run({"messages": [text]})

    async def cancel(self, task):
        task.cancel()

    async def recover(self):
        await self._run(None)

    async def approve(self):
        await self._run(Command(resume={"decisions": [{"type": "approve"}]}))
