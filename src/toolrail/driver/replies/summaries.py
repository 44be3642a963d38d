"""Asks Claude for a summary of earlier turns, with one plain request that every platform takes."""

import asyncio
from typing import Any

from toolrail.claude import REQUEST_OVERHEAD, RequestFailed, build_request, input_bound
from toolrail.claude.bounds import BYTES_PER_TOKEN
from toolrail.core import summaries
from toolrail.core.limits import USEFUL_REPLY
from toolrail.core.stand_ins import beginning
from toolrail.core.transcript import Part, text_block, text_of
from toolrail.driver.replies import budget
from toolrail.driver.replies.prompt import Prompt, count, with_margin
from toolrail.logs import log
from toolrail.privacy import scrubbing

PAUSE = 0.5
"""Seconds before a failed request is sent once more."""
_LONGEST_PAUSE = 10.0
_MAX_TOKENS = 4_096  # thinking counts too
_OUTPUT_PRICE = 5  # times that of input
_CHARACTERS_PER_WORD = 7
_SHRINKS = 4


async def summarise(prompt: Prompt, parts: list[Part], *, characters: int, spare: float) -> str | None:
    """A summary of about so many characters, or None if it fails or cannot be paid for.

    It uses at most what a prompt of `spare` tokens would. A failure that the next request would meet too,
    such as a wrong key or no network, is raised, so that no turn is dropped over it.
    """
    driver = prompt.driver
    max_tokens = int(min(_MAX_TOKENS, spare / (3 * _OUTPUT_PRICE)))
    if max_tokens < USEFUL_REPLY:
        return None
    words = min(characters // _CHARACTERS_PER_WORD, max_tokens // 2)
    room = int(min(spare - _OUTPUT_PRICE * max_tokens, prompt.window * 0.8))
    sized = await _sized_request(prompt, parts, words, max_tokens, room)
    if sized is None:
        return None
    request, tokens = sized
    plan = budget.Plan(prompt.model, tokens, max_tokens, [], budget.side_fields(driver), "compaction")
    for is_last in (False, True):
        reserved = await budget.reserve(driver, plan)
        if isinstance(reserved, str):
            break
        try:
            reply = await budget.send(driver, {**request, "max_tokens": reserved.max_tokens}, None)
        except RequestFailed as failure:
            log.warning("A request for a summary failed. %s", scrubbing.scrub(driver.vault, failure))
            # A lost one was charged in full, and a second would take what the reply needs.
            if is_last or not failure.retryable or (failure.lost and _is_dear(prompt, tokens)):
                if failure.refused or failure.lost or failure.cause in ("server", "overloaded", "rate_limit"):
                    break
                raise
            await driver.commit()
            await asyncio.sleep(min(failure.retry_after or PAUSE, _LONGEST_PAUSE))
        else:
            budget.settle(driver, reserved, reply)
            text = text_of(reply.content).strip() if reply.stop_reason in ("end_turn", "max_tokens") else ""
            return beginning(text, 2 * characters) or None
    return None


def _is_dear(prompt: Prompt, tokens: int) -> bool:
    return 3 * tokens > min(prompt.allowances(tokens)[1])


async def _sized_request(
    prompt: Prompt, parts: list[Part], words: int, max_tokens: int, room: int
) -> tuple[dict[str, Any], int] | None:
    """The request, with the turns cut until it has at most `room` tokens, and a bound on those."""
    said, characters = summaries.lines(parts), room * BYTES_PER_TOKEN
    system = [text_block(summaries.instructions(words))]
    for _ in range(_SHRINKS):
        question = summaries.question(prompt.transcript.summary, said, characters)
        request = build_request(
            model=prompt.model,
            system=system,
            tools=[],
            messages=[{"role": "user", "content": [text_block(question)]}],
            max_tokens=max_tokens,
            effort="low",
            extra=budget.side_fields(prompt.driver),
            cache=False,
        )
        tokens = input_bound([system, question]) + REQUEST_OVERHEAD
        if tokens > room and (counted := await count(prompt.driver, request)):
            tokens = with_margin(counted)
        if tokens <= room:
            return request, tokens
        characters = int(min(characters, len(question)) * 0.8 * room / tokens)
    return None
