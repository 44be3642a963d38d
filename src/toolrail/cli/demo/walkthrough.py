"""One customer's visit, told step by step: the run, the approval, a confirmation and the audit trail."""

import email
import email.policy
from functools import partial
from typing import Any

from toolrail import Agent, Approval, Result
from toolrail.cli import progress
from toolrail.cli.audit import print_table
from toolrail.cli.terminal import dollars, labelled, say
from toolrail.demo.shop import Shop
from toolrail.display import count
from toolrail.internals import settings_of

REVIEWER = "demo-reviewer"

_report = partial(progress.report, write=say)


def walk(agent: Agent, customer: str, message: str, afterthought: str | None = None) -> None:
    shop: Shop = settings_of(agent).deps
    _heading(f"A customer ({customer}) writes. Calls that start together run in parallel.")
    say(labelled("customer  ", message), "cyan")
    result = agent.run_sync(message, user=customer, on_event=_report)
    _answer(result)
    _outbox(shop)
    for approval in result.approvals:
        _approve(agent, approval, shop)
    if afterthought:
        _heading("The customer writes again. A rule takes a new address only in their own words.")
        say(labelled("customer  ", afterthought), "cyan")
        result = agent.run_sync(
            afterthought, user=customer, conversation=result.conversation, on_event=_report
        )
        _answer(result)
    for confirmation in result.confirmations:
        _heading("The customer presses Confirm. A yes in the chat would not count.")
        say(labelled("button    ", confirmation.summary))
        _answer(agent.confirm_sync(confirmation.id, user=customer, on_event=_report))
    _heading("The audit trail, as `toolrail log` prints it.")
    calls = print_table(agent.journal.calls())
    say(f"{count(calls, 'call')}, {dollars(agent.journal.conversation(result.conversation).cost)}")


def _approve(agent: Agent, approval: Approval, shop: Shop) -> None:
    def refunded() -> None:
        order = shop.order(shop.customer(approval.user), approval.arguments["order_id"])
        say(f"shop      {order.refunded} of {order.paid} EUR refunded on {order.id}")

    _heading("The refund waits in the queue. No money has moved.")
    say(labelled("queue     ", approval.summary))
    refunded()
    _heading("A reviewer approves it.")
    _answer(agent.approve_sync(approval.id, by=REVIEWER, on_event=_report))
    refunded()
    _heading("The reviewer approves it again, as a double click would.")
    again = agent.approve_sync(approval.id, by=REVIEWER, on_event=_report)
    attempts = next(call.attempts for call in again.calls if call.id == approval.call_id)
    say(f"journal   {approval.tool} has run {'once' if attempts == 1 else count(attempts, 'time')}")
    refunded()


def _outbox(shop: Shop) -> None:
    for path in sorted(shop.outbox.glob("*.eml")):
        letter = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        _heading("The model saw only placeholders. The email in the outbox has the real values.")
        text = f"To: {letter['To']}\nSubject: {letter['Subject']}\n{letter.get_content().strip()}"
        say(labelled("email     ", text.replace("\n\n", "\n")))


def _answer(result: Result[Any]) -> None:
    say(labelled("agent     ", result.text or f"(no answer: {result.status}, {result.reason})"), "cyan")
    asked = {it.call_id for it in result.confirmations}  # their buttons say it
    for receipt in result.receipts:
        if receipt.call_id not in asked:
            say(labelled("receipt   ", receipt.text))


def _heading(text: str) -> None:
    say(f"\n# {text}", "magenta")
