"""Stands in for Claude in the demo. It picks a plan by keywords, and knows only what the requests tell it.

A plan is a generator: it yields a reply with calls, is sent their results, and returns its answer. Nothing
is kept between requests, so each one replays the plan over the results so far.
"""

import json
import re
from collections.abc import Callable, Generator
from decimal import Decimal
from typing import Any

from toolrail.cli.demo import reading
from toolrail.cli.demo.reading import mentions, states
from toolrail.core import prompts
from toolrail.core.transcript import text_of
from toolrail.core.vocabulary import Block
from toolrail.testing import Call, FakeClaude

Plan = Generator[list[str | Call], list[Any], str]

_NOTICE = re.compile(r"\[System notice.*\n<call_outcome>(.*)</call_outcome>$")
_OURS = "[System notice"
_RECAP = "Staff had this conversation"
_WHICH_ORDER = "Which order do you mean?"
_ASKS_FOR_STATUS = r"\bwhere|status|track|any news|what about|happened|\b(has|have|is|was|when|did)\b.*\?"
_AN_ORDER = rf"\bORD-|order|parcel|package|delivery|my refund|{reading.ITEM.pattern}"
_STATES = {
    "outcome_unknown": "I cannot tell whether that went through, so a colleague will check.",
    "blocked": "A colleague must first check an earlier attempt.",
    "rate_limited": "That has been asked for too often just now. Please try again later.",
}
_SUBJECTS = {"create_refund": "refund", "email_customer": "email", "change_address": "change of address"}
SAMPLES = (
    "Where is my tablecloth?",
    "The lamp arrived broken, please refund it",
    "I have moved to 7 Sample Square, Exampleton",
    "Email me the status of ORD-090177",
    "Show my orders",
    "I'd like a person",
)
_ABILITIES = "I am a script that stands in for Claude, so I follow only a few requests. Try: " + ", ".join(
    f'"{sample}"' for sample in SAMPLES
)


class _Refused(Exception):
    """A call of the last turn gave an error, or the plan cannot go on. The text is for the customer."""


def client() -> Any:
    return FakeClaude(answer, record=False, summary="A customer has been talking to a script.").client()


def answer(request: Block) -> list[str | Call] | str:
    opening, turns = _current_run(request["messages"])
    texts = _texts(opening)
    notices = [json.loads(match[1]) for text in texts if (match := _NOTICE.match(text))]
    message = _with_context(request["messages"][: -2 * len(turns) or None])
    news = [_report(notice) for notice in notices]
    if not message:
        return " ".join(news) or _without_words(opening)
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


def _current_run(messages: list[Block]) -> tuple[list[Block], list[list[Block]]]:
    """The latest blocks on the user's side that are more than results, and the results of each turn since."""
    turns: list[list[Block]] = []
    for message in reversed(messages):
        if message["role"] == "user":
            if any(block["type"] != "tool_result" for block in message["content"]):
                return message["content"], turns
            turns.insert(0, message["content"])
    return [], turns


def _texts(blocks: list[Block]) -> list[str]:
    return [block["text"] for block in blocks if block["type"] == "text"]


def _without_words(opening: list[Block]) -> str:
    if opening[-1]["type"] != "text":
        return "Thank you. I am a script and cannot look at files, so please tell me in words what you need."
    return "I am here. What can I do for you?"


def _with_context(messages: list[Block]) -> str:
    """The customer's last words. An answer to the script's question is joined to the request before it.

    What was said up to a hand-back was staff's to deal with, and is never acted on.
    """
    texts = _texts(messages[-1]["content"])
    recaps = [index for index, text in enumerate(texts) if text.startswith(_OURS) and _RECAP in text]
    message = " ".join(text for text in texts[max(recaps, default=0) :] if not text.startswith(_OURS))
    if recaps or len(messages) < 3 or not message or _choose(message) not in (_status, _not_understood):
        return message
    question = text_of(messages[-2]["content"])
    if mentions(rf"{_ASKS_FOR_STATUS}|\b(no|not|never)\b", message) or _WHICH_ORDER not in question:
        return message
    _, turns = _current_run(messages[:-2])
    request = _with_context(messages[: -2 - 2 * len(turns)])
    if order := reading.chosen_order(message, question):
        return f"{order}. {request}"
    return message


def _choose(message: str) -> Callable[[str], Plan]:
    is_only_an_order = re.fullmatch(rf"(?i)\W*(the |my )?(ORD-[0-9]+|{reading.ITEM.pattern})\W*", message)
    plans = [
        (reading.wants_person(message), _person),
        (states(reading.DAMAGE, message), _damaged),
        (reading.wants_refund(message), _refund),
        (reading.new_address(message), _move),
        (states(reading.EMAIL, message), _email),
        (mentions(r"\b(what|which|show)\b.*(address|on file|my (account|details|name))", message), _account),
        (mentions(r"\b(show|list|see|what|where)\b.*\borders\b", message), _list),
        (is_only_an_order or (mentions(_ASKS_FOR_STATUS, message) and mentions(_AN_ORDER, message)), _status),
    ]
    return next((plan for applies, plan in plans if applies), _not_understood)


def _person(message: str) -> Plan:
    reason = f"The customer asks for a person: {message[:500]}"
    yield ["A colleague will answer you here.", Call("hand_over", {"reason": reason})]
    return ""  # nothing is asked after a handover


def _damaged(message: str) -> Plan:
    order, customer = yield from _find_order(message, Call("lookup_customer"))
    summary = f"{order['item']} arrived damaged."
    ticket = {"category": "damaged_item", "priority": "asap", "summary": summary, "order_id": order["id"]}
    try:
        [opened] = yield [Call("create_ticket", ticket)]  # wrong on purpose, to show a correction
    except _Refused:
        [opened] = yield [Call("create_ticket", ticket | {"priority": "high"})]
    said = f"I am sorry about the {order['item'].lower()}. I have opened ticket {opened['id']}."
    if states(reading.EMAIL, message):
        body = f"Dear {customer['name']},\n\nWe are sorry about the damage. Your ticket is {opened['id']}.\n"
        letter = {"to": customer["email"], "subject": f"Your order {order['id']}", "body": body}
        yield [Call("email_customer", letter)]
        said += f" A confirmation is on its way to {customer['email']}."
    if reading.wants_refund(message):
        said += " " + (yield from _request_refund(order, message, "Arrived damaged."))
    return said


def _refund(message: str) -> Plan:
    [order] = yield from _find_order(message)
    return (yield from _request_refund(order, message, "The customer asked for it."))


def _request_refund(order: Block, message: str, reason: str) -> Plan:
    left = Decimal(order["paid"]) - Decimal(order["refunded"])
    if not left:
        return f"Order {order['id']} has already been refunded in full."
    if reading.amount(message, left) != left:
        return (
            f"I can refund an order only in full, which is {left} EUR. "
            f'For that, write "Refund {order["id"]}". For another amount, ask for a person.'
        )
    yield [Call("create_refund", {"order_id": order["id"], "reason": reason})]
    return f"Your refund of {left} EUR has not been paid yet: a colleague must approve it first."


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


def _move(message: str) -> Plan:
    address = reading.new_address(message) or ""
    try:  # shortened on purpose, to show a rule at work
        yield [Call("change_address", {"address": address.replace("Square", "Sq.")})]
    except _Refused:
        yield [Call("change_address", {"address": address})]
    return "Please confirm your new address, and I will save it."


def _not_understood(message: str) -> Plan:
    yield from ()
    if mentions(r"^\W*(many )?thank(s| you)\W*$", message):
        return "You are welcome!"
    return f"I did not understand that, and have done nothing. {_ABILITIES}"


def _find_order(message: str, *also: Call) -> Generator[list[str | Call], list[Any], list[Any]]:
    """The order that the message names, or else the newest, and the results of `also`."""
    if number := reading.ORDER.search(message):
        return (yield [Call("lookup_order", {"order_id": number[0]}), *also])
    item = reading.ITEM.search(message)
    orders, *others = yield [Call("search_orders", {"item": item[0]} if item else {}), *also]
    if not orders or (len(orders) > 1 and not mentions("last|latest|newest", message)):
        choices = "".join(f"\n{order['id']}: {order['item']}" for order in orders)
        raise _Refused(f"{_WHICH_ORDER}{choices or ' Please give its number.'}")
    return [orders[0], *others]


def _describe(order: Block) -> str:
    tracking = f" The tracking number is {order['tracking']}." if order["status"] == "shipped" else ""
    refunded = Decimal(order["refunded"])
    back = f" {refunded} of {order['paid']} EUR has been refunded." if refunded else ""
    return f"Order {order['id']} ({order['item']}) is {order['status']}.{tracking}{back}"


def _report(notice: Block) -> str:
    what = _SUBJECTS.get(notice["tool"], "request")
    match notice["outcome"]:
        case "ok" if what == "refund":
            refund = json.loads(notice["result"])
            return f"Good news: your refund of {refund['amount']} EUR is approved and paid ({refund['id']})."
        case "ok" if notice["tool"] == "change_address":
            return "Thank you. Your new address is saved."
        case "declined":
            return f"As you wish: I have dropped the {what}."
        case "ok" | "happened":
            return f"We have checked: your {what} did go out."
        case "not_happened":
            return f"We have checked: your {what} did not go out. Please ask me again."
        case "denied":
            reason = json.loads(notice["result"])["reason"]
            return f"I am sorry, your {what} was declined. {reason or ''}".strip()
        case "expired":
            return f"Nobody agreed to your {what} in time. Please ask me again."
        case _:
            return f"There is a problem with your {what}. {_explain(notice['result'])}"


def _explain(error: str) -> str:
    error = error.removeprefix(prompts.broke_rule(""))
    if error.startswith("{"):
        return _STATES.get(json.loads(error)["status"], "Please try again later.")
    return re.split(r"(?<=\.) |;", error)[0].replace("This customer has", "You have").rstrip(".") + "."
