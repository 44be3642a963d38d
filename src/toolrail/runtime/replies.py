"""Gets Claude's next reply, through retries, and records it with a verdict."""

import asyncio
import itertools
import re
import time
from typing import Any

from toolrail.claude import (
    REQUEST_OVERHEAD,
    Reply,
    RequestFailed,
    build_request,
    can_force,
    input_bound,
    profile,
    storable,
)
from toolrail.core import events as e
from toolrail.core import verdict
from toolrail.core.decide import end
from toolrail.core.transcript import references
from toolrail.core.vocabulary import Block, Reason
from toolrail.errors import ModelError, SetupError, ToolError
from toolrail.journal.codec import new_id
from toolrail.runtime import requests, routes, vaults, views
from toolrail.runtime.catalogue import Prefix
from toolrail.runtime.conversation import Conversation
from toolrail.runtime.vaults import log
from toolrail.tools.execution import backoff

ATTEMPTS = 5
FIRST_BACKOFF = 0.5
RETRY_DEADLINE = 120.0
"""No retry starts later than this many seconds after the first failure, whatever `retry-after` asks."""

_TOOL_USE_ID = re.compile(r"[a-zA-Z0-9_-]+")


async def ask(conversation: Conversation) -> None:
    log.info("Conversation %s: iteration %d", conversation.id, conversation.run.iterations + 1)
    routes.hand_over_if_failing(conversation)
    unbound, deadline = False, None
    for attempt in itertools.count(1):
        try:
            await _attempt(conversation)
            return
        except SetupError as error:
            conversation.add(e.Paused(str(error)))
            raise
        except RequestFailed as error:
            failure = error
        message = vaults.scrub(conversation.vault, failure)
        if failure.stale_thinking and not unbound:
            unbound = True
            routes.configure(conversation, afresh=True)
            continue
        if failure.refused:
            if routes.stop_deferring(conversation, message):
                continue
            conversation.add(e.Withdrawn(["history", "message", "result", "instruction"]))
            conversation.add(e.RunEnded(conversation.run.id, failure="model", error=message))
            return
        deadline = deadline or time.monotonic() + RETRY_DEADLINE
        pause = max(failure.retry_after or 0, backoff(attempt, FIRST_BACKOFF))
        if not failure.retryable or attempt >= ATTEMPTS or time.monotonic() + pause > deadline:
            conversation.add(e.Paused(message))
            raise ModelError(message)
        log.warning("%s Trying again in %.1f s.", message, pause)
        await conversation.commit()
        await asyncio.sleep(pause)


async def _attempt(conversation: Conversation) -> None:
    prefix = routes.configure(conversation)
    model, effort = routes.tier(conversation)
    messages = conversation.state.transcript.messages()
    plan = requests.Plan(
        model,
        _prompt_bound(conversation, model, prefix, messages),
        conversation.settings.max_tokens * conversation.run.room,
        [*prefix.tools, *prefix.system],
    )
    reserved = await requests.reserve(conversation, plan)
    if isinstance(reserved, str):
        _stop_at_limit(conversation, reserved)
        return
    request = _request(conversation, reserved, effort, prefix, messages)
    screen = requests.Screen(conversation)
    try:
        reply = await requests.send(conversation, request, screen.feed if conversation.streams_text else None)
    except RequestFailed:
        screen.discard()
        raise
    responded = _responded(conversation, reserved, reply)
    conversation.add(responded)
    if responded.keep and responded.then != "retry":
        screen.flush()
    else:
        screen.discard()


def _stop_at_limit(conversation: Conversation, limit: Reason) -> None:
    if not conversation.run.iterations:
        # Its sender is told that nothing was done. Left in, it would be acted on later, or never fit.
        conversation.add(e.Withdrawn(["message", "instruction"]))
    conversation.add(end(conversation.state, limit))


def _prompt_bound(conversation: Conversation, model: str, prefix: Prefix, messages: list[Block]) -> int:
    """What the API counted last time, and the bytes of all that is new since."""
    state, message = conversation.state, conversation.run.message
    if state.measured and state.measured[:2] == (model, prefix.digest):
        known, new = (
            state.measured.tokens,
            [block for part in state.transcript.unsent for block in part.blocks],
        )
    else:
        known, new = prefix.size, [block for earlier in messages for block in earlier["content"]]
    loaded = [conversation.catalogue.definitions.get(name) for block in new for name in references(block)]
    return known + input_bound([new, loaded, message and message.output]) + REQUEST_OVERHEAD


def _request(
    conversation: Conversation,
    reserved: e.Requested,
    effort: str | None,
    prefix: Prefix,
    messages: list[Block],
) -> dict[str, Any]:
    run, extra = conversation.run, conversation.settings.request
    choice = {"type": "none"} if run.closing else run.choice
    if choice and choice["type"] != "none" and not can_force(reserved.model, extra):
        choice = None  # an instruction stands in for it
    if run.container:
        extra = {"container": run.container, **(extra or {})}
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


def _responded(conversation: Conversation, reserved: e.Requested, reply: Reply) -> e.Responded:
    content = storable(reply.content)
    judged = _judge(conversation, reserved, reply.stop_reason, content)
    calls, malformed = [], []
    taken = conversation.state.transcript.tool_use_ids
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
        *requests.charge(conversation, reserved.model, reply.usage),
        **judged._asdict(),
        calls=calls,
        malformed=malformed,
        stop_details=reply.stop_details,
        container=reply.container,
    )


def _judge(
    conversation: Conversation, reserved: e.Requested, stop: str, content: list[Block]
) -> verdict.Verdict:
    run = conversation.run
    can_grow = reserved.max_tokens < profile(reserved.model).max_output
    judged = verdict.judge(run, stop, content, clipped_by=reserved.clipped_by, can_grow=can_grow)
    is_answer = judged == (True, "end", None, None, None) and all(b["type"] != "tool_use" for b in content)
    if is_answer and run.message and run.message.output and not run.closing:
        try:
            output = conversation.output if conversation.is_callers_run else None
            views.parse_output(content, conversation.vault, output)
        except ToolError as error:
            return verdict.reject_output(run, vaults.scrub(conversation.vault, error))
    return judged
