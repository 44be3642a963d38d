"""Stands in for Claude in the demo. It picks a plan by keywords, and knows only what the requests tell it.

A plan is a generator: it yields a reply with calls, is sent their results, and returns its answer. Nothing
is kept between requests, so each one replays the plan over the results so far.
"""

import json
import re
from collections.abc import Callable, Generator
from decimal import Decimal
from typing import Any

from toolrail.core.vocabulary import Block
from toolrail.testing import Call, FakeClaude

Plan = Generator[list[str | Call], list[Any], str]

_NOTICE = re.compile(r"\[System notice.*\n<call_outcome>(.*)</call_outcome>$")
_ITEM = re.compile(r"lamp|tablecloth|glasses|espresso|grinder|blanket|shelf", re.IGNORECASE)
_AMOUNT = re.compile(
    r"(?<![\w.,-])([0-9]{1,5}(?:[.,][0-9]{1,2})?) ?(?:eur|€)|€ ?([0-9]{1,5}(?:[.,][0-9]{1,2})?)"
)
_REFUND = r"refund|money back"
_EMAIL = r"\be-?mail\b|in writing"
_STATES = {
    "outcome_unknown": "I cannot tell whether that went through, so a colleague will check.",
    "blocked": "A colleague must first check an earlier attempt.",
    "rate_limited": "That has been asked for too often just now. Please try again later.",
}
_ABILITIES = (
    "I am a script that stands in for Claude, so I follow only a few requests. Try: "
    '"Show my orders", "Where is my tablecloth?", "The lamp arrived broken, please refund it", '
    '"Email me the status of ORD-090177" or "What address do you have for me?"'
)


class _Refused(Exception):
    """A call of the last turn gave an error, or the plan cannot go on. The text is for the customer."""


def client() -> Any:
    return FakeClaude(answer, record=False).client()


def answer(request: Block) -> list[str | Call] | str:
    texts, turns = _current_run(request["messages"])
    notices = [json.loads(match[1]) for text in texts if (match := _NOTICE.match(text))]
    message = " ".join(text for text in texts if not _NOTICE.match(text))
    news = [_report(notice) for notice in notices]
    if not message:
        return " ".join(news)
    plan = _choose(message)(message)
    try:
        step = next(plan)
        for results in turns:
            errors = [result["content"] for result in results if result.get("is_error")]
            if errors:
                step = plan.throw(_Refused(f"I am sorry, that did not work. {_explain(errors[0])}"))
            else:
                step = plan.send([json.loads(result["content"]) for result in results])
    except StopIteration as end:
        return " ".join([*news, end.value])
    except _Refused as refusal:
        return " ".join([*news, str(refusal)])
    return step


def _current_run(messages: list[Block]) -> tuple[list[str], list[list[Block]]]:
    """The latest texts on the user's side, and the results of each turn since."""
    turns: list[list[Block]] = []
    for message in reversed(messages):
        if message["role"] == "user":
            if texts := [block["text"] for block in message["content"] if block["type"] == "text"]:
                return texts, turns
            turns.insert(0, message["content"])
    return [], turns


def _choose(message: str) -> Callable[[str], Plan]:
    plans: list[tuple[str, Callable[[str], Plan]]] = [
        (r"broken|damaged|cracked|torn|leak|faulty|chipped", _damaged),
        (r"(any news|status|where|what about|happened).{0,30}refund", _status),
        (_REFUND, _refund),
        (r"address|on file|my (account|details|name)", _account),
        (_EMAIL, _email),
        (r"\borders\b", _list),
        (rf"ORD-|order|where|track|deliver|parcel|{_ITEM.pattern}", _status),
    ]
    return next((plan for words, plan in plans if _mentions(words, message)), _small_talk)


def _damaged(message: str) -> Plan:
    order, customer = yield from _find_order(message, Call("lookup_customer"))
    summary = f"{order['item']} arrived damaged."
    ticket = {"category": "damaged_item", "priority": "asap", "summary": summary, "order_id": order["id"]}
    try:
        [opened] = yield [Call("create_ticket", ticket)]  # wrong on purpose, to show a correction
    except _Refused:
        [opened] = yield [Call("create_ticket", ticket | {"priority": "high"})]
    said = f"I am sorry about the {order['item'].lower()}. I have opened ticket {opened['id']}."
    if _mentions(_EMAIL, message):
        body = f"Dear {customer['name']},\n\nWe are sorry about the damage. Your ticket is {opened['id']}.\n"
        letter = {"to": customer["email"], "subject": f"Your order {order['id']}", "body": body}
        yield [Call("email_customer", letter)]
        said += f" A confirmation is on its way to {customer['email']}."
    if _mentions(_REFUND, message):
        said += " " + (yield from _request_refund(order, message, "Arrived damaged."))
    return said


def _refund(message: str) -> Plan:
    [order] = yield from _find_order(message)
    return (yield from _request_refund(order, message, "The customer asked for it."))


def _request_refund(order: Block, message: str, reason: str) -> Plan:
    left = Decimal(order["paid"]) - Decimal(order["refunded"])
    if not left:
        return f"Order {order['id']} has already been refunded in full."
    named = _AMOUNT.search(message.lower())
    amount = Decimal((named[1] or named[2]).replace(",", ".")) if named else left
    yield [Call("create_refund", {"order_id": order["id"], "amount": f"{amount:.2f}", "reason": reason})]
    return f"Your refund of {amount:.2f} EUR has not been paid yet: a colleague must approve it first."


def _status(message: str) -> Plan:
    [order] = yield from _find_order(message)
    return _describe(order)


def _email(message: str) -> Plan:
    order, customer = yield from _find_order(message, Call("lookup_customer"))
    body = f"Dear {customer['name']},\n\n{_describe(order)}\n"
    subject = f"Your order {order['id']}"
    yield [Call("email_customer", {"to": customer["email"], "subject": subject, "body": body})]
    return f"I have sent the status of {order['id']} to {customer['email']}."


def _list(message: str) -> Plan:
    [orders] = yield [Call("search_orders")]
    return "\n".join(map(_describe, orders))


def _account(message: str) -> Plan:
    [customer] = yield [Call("lookup_customer")]
    return f"We have you as {customer['name']}, {customer['address']}, {customer['email']}."


def _small_talk(message: str) -> Plan:
    yield from ()
    return "You are welcome!" if _mentions("thank", message) else _ABILITIES


def _find_order(message: str, *also: Call) -> Generator[list[str | Call], list[Any], list[Any]]:
    """The order that the message names, or else the newest, and the results of `also`."""
    if number := re.search(r"\bORD-[0-9]+", message, re.IGNORECASE):
        return (yield [Call("lookup_order", {"order_id": number[0]}), *also])
    item = _ITEM.search(message)
    orders, *others = yield [Call("search_orders", {"item": item[0]} if item else {}), *also]
    if not orders or (len(orders) > 1 and not _mentions("last|latest|newest", message)):
        choices = "".join(f"\n{order['id']}: {order['item']}" for order in orders)
        raise _Refused(f"Which order do you mean? Please ask again with its number.{choices}")
    return [orders[0], *others]


def _describe(order: Block) -> str:
    tracking = f" The tracking number is {order['tracking']}." if order["status"] == "shipped" else ""
    refunded = Decimal(order["refunded"])
    back = f" {refunded} of {order['paid']} EUR has been refunded." if refunded else ""
    return f"Order {order['id']} ({order['item']}) is {order['status']}.{tracking}{back}"


def _report(notice: Block) -> str:
    what = "refund" if notice["tool"] == "create_refund" else "email"
    match notice["outcome"]:
        case "ok" if what == "refund":
            refund = json.loads(notice["result"])
            return f"Good news: your refund of {refund['amount']} EUR is approved and paid ({refund['id']})."
        case "ok" | "happened":
            return f"We have checked: your {what} did go out."
        case "not_happened":
            return f"We have checked: your {what} did not go out. Please ask me again."
        case "denied":
            reason = json.loads(notice["result"])["reason"]
            return f"I am sorry, your {what} was declined. {reason or ''}".strip()
        case "expired":
            return f"Nobody approved your {what} in time. Please ask me again."
        case _:
            return f"There is a problem with your {what}. {_explain(notice['result'])}"


def _explain(error: str) -> str:
    if error.startswith("{"):
        return _STATES.get(json.loads(error)["status"], "Please try again later.")
    return re.split(r"(?<=\.) |;", error)[0].replace("This customer has", "You have").rstrip(".") + "."


def _mentions(words: str, message: str) -> bool:
    return re.search(words, message, re.IGNORECASE) is not None
