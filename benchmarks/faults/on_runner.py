"""The SDK's tool runner under the faults. It is a loop, and leaves storage and policy to its caller."""

from typing import ClassVar

from anthropic import AsyncAnthropic, beta_async_tool, omit

from benchmarks import shop
from benchmarks.faults.stage import ASK, COMPACT_AT


class Desk:
    SETTINGS: ClassVar = {
        "truncated": "default, continuing from the runner's messages",
        "hung": "has no tool timeout",
        "cancel": "cancel the task, continuing from the runner's messages",
        "kill-inside": "stores nothing by design, so the message is sent again",
        "kill-after": "stores nothing by design, so the message is sent again",
        "approval": "has none for function tools",
        "email": "has no redaction",
        "cap": "has no dollar cap; `max_iterations` counts requests",
        "split": "has no limit on tool calls",
        "window": "`compact_before_next_turn`, called once the reported usage passes the mark",
        "child": "has no approvals for function tools",
        "confirm": "the message is sent again, and the tool first looks for its order and amount",
        "price": "has no approvals for function tools",
        "rule": "has no rules, and stores nothing for one to read",
    }

    def __init__(self, stage):
        self.stage, self.shown, self.history = stage, [], []

    async def open(self):
        self.client = AsyncAnthropic(base_url=self.stage.url)

    async def ask(self, text):
        runner = self.client.beta.messages.tool_runner(
            model=shop.MODEL,
            max_tokens=shop.MAX_TOKENS,
            tools=[beta_async_tool(function) for function in self.stage.tools()],
            messages=[*self.history, {"role": "user", "content": text}],
            stream=True,
            thread=False,
            betas=["compact-2026-09-04"] if self.stage.fault == "window" else omit,
        )
        try:
            async for stream in runner:
                self.shown += [piece async for piece in stream.text_stream]
                if self.stage.fault == "window":
                    usage = (await stream.get_final_message()).usage
                    if usage.input_tokens + usage.output_tokens > COMPACT_AT:
                        runner.compact_before_next_turn()
            return (await runner.until_done()).stop_reason
        finally:
            runner.set_messages_params(self._remember)

    def _remember(self, params):
        self.history = list(params["messages"])
        return params

    async def cancel(self, task):
        task.cancel()

    async def recover(self):
        return await self.ask(ASK)
