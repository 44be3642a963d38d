"""Conversations for the console to show. The faults are staged; what toolrail makes of them is not."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolrail import Agent, Context, ModelError, Tool, TransientError
from toolrail.cli.demo import script
from toolrail.cli.progress import closing
from toolrail.demo import build_agent, tools
from toolrail.testing import FakeClaude, Fault

FIRST, SECOND, THIRD = "CUST-00123", "CUST-00456", "CUST-00789"


def seed(folder: Path) -> None:
    """The first customer's lamp is left alone, for the visitor to ask about."""
    with _unlogged():
        with closing(build_agent(folder, client=script.client())) as agent:
            _ordinary(agent)
        with _troubled(folder, _flaky(tools.lookup_order), Fault.status(529)) as agent:
            agent.run_sync("Where is order ORD-090354?", user=SECOND)
        with _troubled(folder, tools.search_orders.replace(handler=_crash)) as agent:
            agent.run_sync("Show my orders, please.", user=THIRD)
        with _troubled(folder, tools.email_customer.replace(handler=_hang_up)) as agent:
            agent.run_sync("Please email me the status of ORD-090354.", user=SECOND)
        refusal = Fault.status(400, message="messages.0: a staged fault, to show a refused request.")
        with _troubled(folder, None, refusal) as agent, contextlib.suppress(ModelError):
            agent.run_sync("Do you ship to islands?", user=THIRD)


def _ordinary(agent: Agent) -> None:
    agent.run_sync("Where is my tablecloth?", user=FIRST, consent=True)
    agent.run_sync("What is the status of order ORD-088412?", user=THIRD)  # not this customer's

    paid = agent.run_sync("The other glasses in ORD-071203 are cracked. Please refund them.", user=FIRST)
    agent.approve_sync(paid.approvals[0].id, by="demo-reviewer")

    declined = agent.run_sync("I want my money back for ORD-090354.", user=SECOND)
    agent.deny_sync(declined.approvals[0].id, by="demo-reviewer", reason="It has not shipped yet.")

    waiting = agent.run_sync("The espresso machine leaks. Refund it, and confirm by email.", user=SECOND)
    afterthought = "Thanks. If a repair is quicker, I would take that. Call me on +1 202 555 0143."
    agent.run_sync(afterthought, user=SECOND, conversation=waiting.conversation)

    agent.run_sync("The blanket in ORD-087655 is torn. Could you refund it?", user=THIRD)


def _troubled(folder: Path, broken: Tool | None, *faults: Fault) -> contextlib.AbstractContextManager[Agent]:
    offered = [broken if broken and broken.name == tool.name else tool for tool in tools.TOOLS]
    pending = list(faults)
    model = FakeClaude(lambda request: pending.pop(0) if pending else script.answer(request), record=False)
    return closing(build_agent(folder, tools=offered, client=model.client()))


def _flaky(tool: Tool) -> Tool:
    failures = [TransientError("The order system is restarting.")]

    def handler(ctx: Context, arguments: dict[str, Any]) -> Any:
        if failures:
            raise failures.pop()
        return tool(ctx, **arguments)

    return tool.replace(handler=handler)


def _crash(ctx: Context, arguments: dict[str, Any]) -> None:
    raise RuntimeError("The search index is being rebuilt.")


def _hang_up(ctx: Context, arguments: dict[str, Any]) -> None:
    raise ConnectionResetError("The mail server hung up before it confirmed the message.")


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
