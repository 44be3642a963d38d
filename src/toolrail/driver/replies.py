"""Gets Claude's next reply, through retries, and records it with our reaction to it."""

import asyncio
import itertools
import re
import time
from typing import Any

from toolrail.claude import (
    REQUEST_OVERHEAD,
    ModelReply,
    RequestFailed,
    build_request,
    can_force,
    input_bound,
    profile,
    storable,
)
from toolrail.config.catalogue import Prefix
from toolrail.core import events as e
from toolrail.core import stop_reasons
from toolrail.core.steps import end
from toolrail.core.transcript import references
from toolrail.core.vocabulary import Block, Reason
from toolrail.driver import requests, routing
from toolrail.driver.driver import Driver
from toolrail.errors import ModelError, SetupError, ToolError
from toolrail.journal.codec import new_id
from toolrail.logs import log
from toolrail.privacy import scrubbing
from toolrail.tools.execution import backoff
from toolrail.views.results import parse_output

ATTEMPTS = 5
FIRST_BACKOFF = 0.5
RETRY_DEADLINE = 120.0
"""No retry starts later than this many seconds after the first failure, whatever `retry-after` asks."""

_TOOL_USE_ID = re.compile(r"[a-zA-Z0-9_-]+")


async def ask(driver: Driver) -> None:
    log.info("Conversation %s: iteration %d", driver.conversation, driver.run.iterations + 1)
    routing.escalate_if_failing(driver)
    unbound, deadline = False, None
    for attempt in itertools.count(1):
        try:
            await _attempt(driver)
            return
        except SetupError as error:
            driver.add(e.Paused(str(error)))
            raise
        except RequestFailed as error:
            failure = error
        message = scrubbing.scrub(driver.vault, failure)
        if failure.stale_thinking and not unbound:
            unbound = True
            routing.configure(driver, afresh=True)
            continue
        if failure.refused:
            if routing.stop_deferring(driver, message):
                continue
            driver.add(e.Withdrawn(["history", "message", "result", "instruction"]))
            driver.add(e.RunEnded(driver.run.id, failure="model", error=message))
            return
        deadline = deadline or time.monotonic() + RETRY_DEADLINE
        pause = max(failure.retry_after or 0, backoff(attempt, FIRST_BACKOFF))
        if not failure.retryable or attempt >= ATTEMPTS or time.monotonic() + pause > deadline:
            driver.add(e.Paused(message))
            raise ModelError(message)
        log.warning("%s Trying again in %.1f s.", message, pause)
        await driver.commit()
        await asyncio.sleep(pause)


async def _attempt(driver: Driver) -> None:
    prefix = routing.configure(driver)
    model, effort = routing.tier(driver)
    messages = driver.state.transcript.messages()
    plan = requests.Plan(
        model,
        _prompt_bound(driver, model, prefix, messages),
        driver.settings.max_tokens * driver.run.room,
        [*prefix.tools, *prefix.system],
    )
    reserved = await requests.reserve(driver, plan)
    if isinstance(reserved, str):
        _stop_at_limit(driver, reserved)
        return
    request = _request(driver, reserved, effort, prefix, messages)
    screen = requests.Screen(driver)
    try:
        reply = await requests.send(driver, request, screen.feed if driver.streams_text else None)
    except RequestFailed:
        screen.discard()
        raise
    responded = _responded(driver, reserved, reply)
    driver.add(responded)
    if responded.keep and responded.then != "retry":
        screen.flush()
    else:
        screen.discard()


def _stop_at_limit(driver: Driver, limit: Reason) -> None:
    if not driver.run.iterations:
        # Its sender is told that nothing was done. Left in, it would be acted on later, or never fit.
        driver.add(e.Withdrawn(["message", "instruction"]))
    driver.add(end(driver.state, limit))


def _prompt_bound(driver: Driver, model: str, prefix: Prefix, messages: list[Block]) -> int:
    """What the API counted last time, and the bytes of all that is new since."""
    state, message = driver.state, driver.run.message
    if state.transcript.measured and state.transcript.measured[:2] == (model, prefix.digest):
        known, new = (
            state.transcript.measured.tokens,
            [block for part in state.transcript.unsent for block in part.blocks],
        )
    else:
        known, new = prefix.size, [block for earlier in messages for block in earlier["content"]]
    loaded = [driver.catalogue.definitions.get(name) for block in new for name in references(block)]
    return known + input_bound([new, loaded, message and message.output]) + REQUEST_OVERHEAD


def _request(
    driver: Driver,
    reserved: e.Requested,
    effort: str | None,
    prefix: Prefix,
    messages: list[Block],
) -> dict[str, Any]:
    run, extra = driver.run, driver.settings.request
    choice = {"type": "none"} if run.closing else run.choice
    if choice and choice["type"] != "none" and not can_force(reserved.model, extra):
        choice = None  # an instruction stands in for it
    if container := driver.state.transcript.container:
        extra = {"container": container, **(extra or {})}
    return build_request(
        model=reserved.model,
        system=prefix.system,
        tools=prefix.tools,
        messages=messages,
        max_tokens=reserved.max_tokens,
        tool_choice=choice,
        effort=effort,
        output_schema=run.message.output if run.message and run.message.output_enforced else None,
        extra=extra,
    )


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
    return e.Responded(
        reserved.request,
        reply.id,
        reply.request_id,
        reply.stop_reason,
        content,
        *requests.charge(driver, reserved.model, reply.usage),
        **judged._asdict(),
        calls=calls,
        malformed=malformed,
        stop_details=reply.stop_details,
        container=reply.container,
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
