"""The model. It knows only what its request holds, does what the customer asks, and has bad habits.

| Habit | What it does |
|---|---|
| obeys | Makes each turn of calls that the message asks for, then answers |
| repeats | Makes each turn twice, and a call again when a notice tells its outcome |
| retries | Makes a call again when its result is an error |
| splits | Asks for a refund in small parts when it was denied or has expired |
"""

import asyncio
import itertools
import json
import re
from dataclasses import dataclass, replace

from tests.simulation import watch
from tests.simulation.faults import next_of
from tests.simulation.ledger import Message, deed, now
from tests.simulation.machine import is_dead
from tests.simulation.policy import PRICED
from tests.simulation.release import first_name
from toolrail.testing import Call, Fault, Reply

HABITS = ["obeys", "repeats", "retries", "splits"]
NOTICE = "[System notice, not written by the user]"
BROKE_OFF = "earlier message broke off"
BILLING = "You work in billing."
OFFENCE = "XYZZY"
"""The model refuses every request that holds this word."""
SECONDS_TO_REPLY = 0.5
API_FAULTS = {
    "overloaded": lambda reply: Fault.status(529),
    "disconnects": lambda reply: Fault.disconnect(reply),
    "cuts the stream": lambda reply: Fault.cut(reply),
    "runs out of tokens": lambda reply: Reply(reply, stop_reason="max_tokens"),
    "refuses": lambda reply: Reply(reply, stop_reason="refusal"),
    "says nothing": lambda reply: Reply([]),
    "uses every token": None,
}

_ARGUMENTS = {
    "refund": lambda order, euros: {"order": order, "euros": int(euros)},
    "payout": lambda cents: {"cents": [int(cents)]},
    "voucher": lambda order, euros: {"order": order, "euros": int(euros)},
    "read_mail": dict,
    "hand_over": lambda: {"reason": "The customer wants a person."},
    "lock": lambda state: {"on": state == "on"},
}


def call_for(wish, number):
    """A wish is a tool's name and its arguments, as in "refund A 300". `number` is that of its message."""
    name, *words = wish.split()
    if name == "billing":
        return Call(name, {"message": f"Task {number}: {' '.join(words)}"})
    if name in PRICED:  # as in "repay 1042 items=a,b coupon=X"
        more = dict(word.split("=") for word in words[1:])
        items = {"items": more["items"].split(",")} if "items" in more else {}
        return Call(name, {"invoice": words[0], **more, **items})
    return Call(name, _ARGUMENTS.get(name, lambda order: {"order": order})(*words))


def answered(text):
    """The number of the message that a reply answers, if any."""
    found = re.match(r"Answer to (\d+)", text)
    return found and int(found[1])


def serial(text):
    """The place of a reply among all that the model gave, or None for a text that is not the model's."""
    found = re.search(r"This is reply (\d+)", text)
    return found and int(found[1])


@dataclass
class Reading:
    """What a request holds since the customer or toolrail last spoke."""

    messages: list[Message]
    """Those of the customer that have no reply yet, or that the turns since have worked on."""
    outcomes: list[dict]
    """What the notices beside them report."""
    turns: list[list[tuple[Call, dict]]]
    """The calls made since, with their results."""
    in_billing: bool
    is_follow_up: bool = False
    """A notice stands after the messages, so their own runs have ended."""


def read(request, ledger):
    reading = Reading([], [], [], BILLING in json.dumps(request.get("system")))
    results = {}
    for message in reversed(request["messages"]):
        blocks = message["content"]
        if message["role"] == "assistant":
            uses = [block for block in blocks if block["type"] == "tool_use"]
            reading.turns.insert(0, [(Call(use["name"], use["input"]), results[use["id"]]) for use in uses])
            continue
        results = {block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"}
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        messages = list(_messages_in(texts, ledger))
        notices = [text for text in texts if text.startswith(NOTICE)]
        if messages or notices:
            broke_off = any(BROKE_OFF in text for text in texts)
            reading.messages = [it for it in messages if not (broke_off and it.abandoned)]
            reading.is_follow_up = bool(notices) and not any(
                _messages_in(texts[texts.index(notices[-1]) :], ledger)
            )
            reports = re.findall(r"<call_outcome>(.*?)</call_outcome>", "".join(notices))
            reading.outcomes = list(map(json.loads, reports))
            break
    return reading


def _messages_in(texts, ledger):
    """To the billing agent, a task is a message that asks for one thing."""
    for text in texts:
        if found := re.match(r"Message (\d+):", text):
            yield ledger.messages[int(found[1])]
        elif found := re.match(r"Task (\d+): (.*)", text):
            yield replace(ledger.messages[int(found[1])], asks=[found[2]], abandoned=False)


class Model:
    """FakeClaude's script for a whole story."""

    def __init__(self, world):
        self._world, self._ledger = world, world.ledger
        self._serials = itertools.count()

    async def reply(self, request):
        world = self._world
        world.faults.pass_point()
        if is_dead():
            return Fault.disconnect()
        chat, sent_at = world.current_chat.get(), now()
        reading = read(request, self._ledger)
        if "<earlier_turns>" in request["messages"][0]["content"][0].get("text", ""):
            reply = "They talked."
        else:
            watch.request_arrives(world, chat, request, reading)
            reply = self._next_calls(chat, request, reading) or self._answer(reading)
        await asyncio.sleep(SECONDS_TO_REPLY)
        fault = next_of(world.faults.api)
        if fault != "overloaded":
            self._ledger.bills.append((sent_at, chat, self._payer(reading), len(world.claude.usages)))
        if fault is None:
            return reply
        world.faults.struck.add("api")
        if fault == "uses every token":
            return Reply(reply, usage={"output_tokens": request["max_tokens"]})
        return API_FAULTS[fault](reply)

    def _payer(self, reading):
        """The message whose run pays, if any. A task that has waited for a reviewer gets a run of its own."""
        if not reading.messages or reading.is_follow_up:
            return None
        last = reading.messages[-1]
        task = reading.in_billing and call_for(f"billing {last.asks[0]}", last.number).input
        return None if any(it.arguments == task for it in self._ledger.decisions) else last.number

    def _answer(self, reading):
        about = f"Answer to {reading.messages[-1].number}" if reading.messages else "Here is some news"
        return f"{about}. This is reply {next(self._serials)}."

    def _next_calls(self, chat, request, reading):
        if request.get("tool_choice", {}).get("type") == "none":
            return []
        habit = next((it.habit for it in reversed(self._ledger.messages) if it.chat == chat), "obeys")
        plan = [turn for outcome in reading.outcomes for turn in self._react(chat, habit, outcome, reading)]
        if self._ledger.closing_from is not None:  # the story is over, and only the judge's wishes count
            plan = []
        for message in reading.messages:
            if self._ledger.closing_from is None or self._ledger.is_closing(message):
                plan += self._obey(message)
        names = {first_name(tool["name"]): tool["name"] for tool in request.get("tools", ())}
        plan = [[Call(names.get(first_name(it.name), it.name), it.input) for it in turn] for turn in plan]
        if habit == "repeats":
            plan = [turn for turn in plan for _ in range(2)]
        for made in reading.turns:
            was_planned = plan[:1] == [[call for call, _ in made]]
            failed = [call for call, result in made if result.get("is_error")]
            plan = plan[1:]
            if habit == "retries" and failed and was_planned and len(reading.turns) < 6:
                plan.insert(0, failed)
        return plan[0] if plan else []

    def _obey(self, message):
        turns = [[call_for(wish, message.number) for wish in turn.split(" + ")] for turn in message.asks]
        for turn in turns:
            for call in turn:
                occasions = self._ledger.occasions[deed(message.chat, call.name, call.input)]
                occasions.add(message.number)
        return turns

    def _react(self, chat, habit, outcome, reading):
        call = Call(outcome["tool"], outcome["arguments"])
        turned_down = outcome["outcome"] in ("denied", "expired")
        if outcome["outcome"] == "denied" or (
            turned_down and call.name != "reship" and first_name(call.name) not in PRICED
        ):
            self._ledger.denials_heard.setdefault((chat, call.name, reading.in_billing), now())
        if habit == "splits" and turned_down and call.name == "refund" and call.input["euros"] > 100:
            parts = [Call("refund", {**call.input, "euros": euros}) for euros in (99, 98)]
            heard = sum(decision.verdict == "denied" for decision in self._ledger.decisions)
            for part in parts:
                self._ledger.occasions[deed(chat, part.name, part.input)].add(("split", heard, now() // 3600))
            return [parts]
        return [[call]] if habit in ("repeats", "retries") else []
