"""pydantic-ai under the faults, with each message a DBOS workflow and each tool a step."""

import asyncio
from typing import ClassVar

from dbos import DBOS, DBOSClient, SetWorkflowID
from pydantic_ai import DeferredToolRequests, ModelMessagesTypeAdapter, RunContext, capture_run_messages
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.contestants.on_pydantic_ai import launch_dbos, text_to
from benchmarks.faults import on_pydantic_ai
from benchmarks.faults.on_pydantic_ai import approving, build, build_child, limits
from benchmarks.faults.stage import ASK, PATIENCE


def keyed_refund(stage):
    async def refund(ctx: RunContext, order_id: str, amount: float) -> str:
        """Pays money back for an order."""
        return await stage.pay_unless_found(amount, ctx.tool_call_id)

    return refund


class Desk:
    SETTINGS: ClassVar = on_pydantic_ai.Desk.SETTINGS | {
        "cancel": "`cancel_workflow` and a `preemptible` step, continuing from the run's messages",
        "kill-inside": "the tool is a `@DBOS.step`, which is at least once by design",
        "kill-after": "the tool is a `@DBOS.step`; recovery at launch",
        "approval": "`requires_approval`; the workflow waits in `DBOS.recv`, and each process sends",
        "child": "the child has its own `DBOSDurability`, and the caller's tool waits in `DBOS.recv`",
        "confirm": "the step runs again, and the tool first looks for its `tool_call_id`",
    }

    def __init__(self, stage):
        self.stage, self.shown, self.history = stage, [], []

    async def open(self):
        durability = DBOSDurability(event_stream_handler=text_to(self.shown.append))
        agent = build(self.stage, *self._tools(), capabilities=[durability], step=DBOS.step())
        self.paused = asyncio.Event()

        @DBOS.workflow(name="answer")
        async def answer(text, history):
            with capture_run_messages() as messages:
                try:
                    result = await agent.run(text, message_history=history, usage_limits=limits(self.stage))
                finally:
                    self.history = list(messages)
            await self._once_approved(agent, result)

        self.answer, self.launched = answer, False

    def _tools(self):
        step = DBOS.step(preemptible=self.stage.fault == "cancel")
        lookup, refund = self.stage.tools()
        match self.stage.fault:
            case "child":
                return step(lookup), self._billing_agent(step(refund))
            case "confirm":
                return step(lookup), step(keyed_refund(self.stage))
        return step(lookup), step(refund)

    def _billing_agent(self, refund):
        child = build_child(self.stage, refund, [DBOSDurability()])

        async def billing(message: str) -> str:
            """Handles billing."""
            return (await self._once_approved(child, await child.run(message))).output

        return billing

    async def _once_approved(self, agent, result):
        """If the run has paused, waits in the workflow for a reviewer and carries it on."""
        if isinstance(result.output, DeferredToolRequests):
            self.paused.set()
            if await DBOS.recv_async("approval", PATIENCE):
                decisions = approving(result.output.approvals)
                return await agent.run(message_history=result.all_messages(), deferred_tool_results=decisions)
        return result

    def _launch(self):
        """Only a worker launches, since that also recovers what is pending. A reviewer is a client."""
        if not self.launched:
            launch_dbos(self.stage.folder)
            self.launched = True

    async def ask(self, text):
        self._launch()
        saved = self.stage.folder / f"{self.stage.chat}.json"  # a chat's history is the caller's to keep
        if self.stage.has_rule and saved.exists():
            self.history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes())
        with SetWorkflowID(text):
            work = asyncio.ensure_future(self.answer(text, self.history))
        await asyncio.wait([work, asyncio.create_task(self.paused.wait())], return_when="FIRST_COMPLETED")
        saved.write_bytes(ModelMessagesTypeAdapter.dump_json(self.history))
        return "paused" if self.paused.is_set() else work.result()

    async def cancel(self, task):
        await DBOS.cancel_workflow_async(ASK)

    async def recover(self):
        self._launch()
        await (await DBOS.retrieve_workflow_async(ASK)).get_result()

    async def approve(self):
        client = DBOSClient(system_database_url=f"sqlite:///{self.stage.folder / 'dbos.db'}")
        await client.send_async(ASK, True, "approval")
