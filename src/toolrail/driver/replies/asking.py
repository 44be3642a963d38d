"""Gets Claude's next reply, through retries, and records it with our reaction to it."""

import re
from dataclasses import replace
from functools import partial

from toolrail.claude import ModelReply, RequestFailed, profile, storable
from toolrail.core import events as e
from toolrail.core import outline, stop_reasons
from toolrail.core.fold.requests import tokens_in
from toolrail.core.limits import USEFUL_REPLY
from toolrail.core.steps import end
from toolrail.core.vocabulary import Block, Reason
from toolrail.driver.driver import Driver
from toolrail.driver.replies import budget, compaction, drafts, repairs, retries, routing
from toolrail.driver.replies.prompt import Prompt, Size
from toolrail.driver.replies.streaming import LiveReply
from toolrail.errors import ToolError
from toolrail.journal.log.codec import new_id
from toolrail.logs import log
from toolrail.privacy import scrubbing
from toolrail.views.results import parse_output

REPAIRS = 30
"""How often the transcript may be changed for one reply. A refused request is free."""

_ROOMY_REPLY = 4_096
_SLACK = 4_000  # tokens by which a bound must pass the estimate, for a count to be worth a longer reply
_HEADROOM = 0.8  # of what the caps allow, as the weights of parts are rough
_SECRETS_OF_A_URL = re.compile(r"(?<=//)[^/]*@|[?#].*")
_TOOL_USE_ID = re.compile(r"[a-zA-Z0-9_-]+")


async def ask(driver: Driver) -> None:
    """Asks until Claude replies, a limit ends the run, or the API pauses it."""
    log.info("Conversation %s: iteration %d", driver.header.id, driver.run.iterations + 1)
    routing.escalate_if_failing(driver)
    await retries.or_pause(driver, partial(_ask_until_accepted, driver, []))


async def _ask_until_accepted(
    driver: Driver, refusals: list[RequestFailed], setback: RequestFailed | None
) -> None:
    """Repairs what the API refuses and asks again. What it points at is withdrawn if no repair helps."""
    while True:
        container = driver.state.transcript.container
        try:
            await _attempt(driver, setback)
            return
        except RequestFailed as error:
            if not error.refused:
                raise
            failure = error
        message = scrubbing.scrub(driver.vault, failure)
        was_unbound = any(earlier.stale_thinking for earlier in refusals)
        refusals.append(failure)
        if failure.stale_thinking and not was_unbound:
            routing.configure(driver, afresh=True)
        elif container != driver.state.transcript.container or routing.stop_deferring(driver, message):
            continue
        elif len(refusals) > REPAIRS or not await repairs.repair(driver, failure):
            repairs.withdraw_refused(driver, failure)
            driver.add(e.RunEnded(driver.run.id, failure="model", error=message, cause=failure.cause))
            return


async def _attempt(driver: Driver, setback: RequestFailed | None) -> None:
    prompt = Prompt(driver)
    repairs.hold_media_limits(driver)
    reserved = await _reserve(prompt, setback)
    if reserved is None:
        return
    live = LiveReply(driver, hold_text=drafts.may_be_dropped(driver)) if driver.streams_text else None
    try:
        reply = await budget.send(driver, prompt.request(reserved.max_tokens), live.feed if live else None)
    except RequestFailed:
        if live:
            live.discard()
        raise
    if reply.stop_reason == "refusal" and (withdrawn := repairs.without_leftovers(driver)):
        budget.settle(driver, reserved, reply)
        driver.add(withdrawn)
        if live:
            live.discard()
        return  # the loop asks again
    responded = await drafts.checked(driver, _responded(driver, reserved, reply))
    driver.add(responded)
    if responded.reason == "refusal":
        repairs.withdraw_turn(driver)
    if live and not responded.is_dropped:
        live.accept()
        if responded.then == "continue":
            live.end_line()
    elif live:
        live.discard()


async def _reserve(prompt: Prompt, setback: RequestFailed | None) -> e.Requested | None:
    """Reserves the request, counting and shortening its prompt if need be. None if a limit ends the run."""
    driver, size = prompt.driver, prompt.size()
    if await compaction.keep_short(prompt, size):
        size = prompt.size()
    for _ in range(REPAIRS):
        reserved, size = await _reserve_as_it_is(prompt, size)
        if not isinstance(reserved, str):
            return reserved
        allowed = min(prompt.allowances(size.bound)[1])
        # Else the rest of the user's day is in the way, which no compaction should pay for.
        is_too_large = size.bound > allowed
        if not (is_too_large and await compaction.make_room(prompt, size, allowed * _HEADROOM, "limit")):
            break
        size = prompt.size()
    assert isinstance(reserved, str)
    if setback and setback.lost:  # the fault has used up the cap, so asking for less would not help
        raise RequestFailed(str(setback), setback.cause or "server")
    _stop_at_limit(driver, reserved, size)
    return None


async def _reserve_as_it_is(prompt: Prompt, size: Size) -> tuple[e.Requested | Reason, Size]:
    """Reserves by the bound. Where that alone would stop the run or cramp the reply, the API counts."""
    is_loose = size.bound - size.likely > _SLACK
    if size.bound < prompt.window:
        least = _ROOMY_REPLY if is_loose else USEFUL_REPLY
        reserved = await budget.reserve(prompt.driver, prompt.plan(size.bound), least)
        if not isinstance(reserved, str):
            return reserved, size
    size = await prompt.counted(size)
    return await budget.reserve(prompt.driver, prompt.plan(size.bound)), size


def _stop_at_limit(driver: Driver, limit: Reason, size: Size) -> None:
    ended = end(driver.state, limit)
    if not driver.run.iterations:
        why = f"Limits.{limit} leaves no room for a first request, {_its_size(driver, size)}"
        # Its sender is told that nothing was done. Left in, it would be acted on later, or never fit.
        driver.add(e.Withdrawn(["message", "instruction"]))
        log.warning("Conversation %s: %s", driver.header.id, why)
        ended = replace(ended, error=why)
    driver.add(ended)


def _its_size(driver: Driver, size: Size) -> str:
    for _, block in outline.media(driver.state.transcript.unsent):
        if block["type"] == "document" and (address := outline.address(block)):
            name = scrubbing.scrub(driver.vault, _SECRETS_OF_A_URL.sub("", address))
            return (
                f"since the document {name} could not be counted, and may fill the model's context. "
                "Send its bytes in place of a URL or a file id."
            )
    if size.counted:
        return f"whose prompt has {size.likely:,} tokens."
    return f"whose prompt could not be counted, and may have up to {size.bound:,} tokens."


def _responded(driver: Driver, reserved: e.Requested, reply: ModelReply) -> e.Responded:
    content = storable(reply.content)
    judged = _judge(driver, reserved, reply.stop_reason, content)
    calls, malformed = [], []
    taken = driver.state.transcript.tool_use_ids
    here: set[str] = set()
    for index, block in enumerate(content if judged.keep else ()):
        if block["type"] == "tool_use":
            calls.append(new_id("call"))
            if block["id"] in reply.malformed:
                malformed.append(calls[-1])
            # Other servers reuse ids, which the API would refuse in every later request.
            if block["id"] in taken or block["id"] in here or not _TOOL_USE_ID.fullmatch(block["id"]):
                content[index] = {**block, "id": calls[-1]}
            here.add(block["id"])
    usage, cost, estimated = budget.charge(driver, reserved, reply)
    context = 0 if estimated else reply.context
    return e.Responded(
        reserved.request,
        reply.id,
        reply.request_id,
        reply.stop_reason,
        content,
        usage,
        cost,
        **judged._asdict(),
        calls=calls,
        malformed=malformed,
        stop_details=reply.stop_details,
        container=reply.container,
        estimated=estimated,
        context=None if context == tokens_in(usage) else context,
    )


def _judge(driver: Driver, reserved: e.Requested, stop: str, content: list[Block]) -> stop_reasons.Reaction:
    run = driver.run
    can_grow = reserved.max_tokens < profile(reserved.model).max_output
    judged = stop_reasons.judge(run, stop, content, clipped_by=reserved.clipped_by, can_grow=can_grow)
    is_answer = judged.is_final_answer and all(b["type"] != "tool_use" for b in content)
    if is_answer and run.message and run.message.output and not run.closing:
        try:
            output = driver.output if driver.is_callers_run else None
            parse_output(content, driver.vault, output)
        except ToolError as error:
            return stop_reasons.reject_output(run, scrubbing.scrub(driver.vault, error))
    return judged
