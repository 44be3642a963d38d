"""LangChain's agent under the faults, with a SQLite checkpointer that is written before each next step."""

from contextlib import AsyncExitStack
from typing import ClassVar

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware
from langchain_core.messages import AIMessage
from langgraph.types import Command

from benchmarks.contestants.on_langchain import checkpointer, model
from benchmarks.faults.stage import TIMEOUT

THREAD = {"configurable": {"thread_id": "ticket"}}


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
    }

    def __init__(self, stage):
        self.stage, self.shown, self.resources = stage, [], AsyncExitStack()

    async def open(self):
        middleware = {
            "approval": [HumanInTheLoopMiddleware({"refund": True})],
            "email": [PIIMiddleware("email", apply_to_output=True)],
        }
        self.agent = create_agent(
            model(self.stage.url),
            self.stage.tools(),
            middleware=middleware.get(self.stage.fault, []),
            checkpointer=await self.resources.enter_async_context(checkpointer(self.stage.folder)),
        )
        if self.stage.fault == "hung":
            self.agent.step_timeout = TIMEOUT

    async def _run(self, given):
        async for message, _ in self.agent.astream(given, THREAD, stream_mode="messages", durability="sync"):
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
