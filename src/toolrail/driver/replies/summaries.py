"""Asks Claude for a summary of earlier turns, with one plain request that every platform takes."""

from typing import Any, NamedTuple

from toolrail.claude import REQUEST_OVERHEAD, RequestFailed, build_request, input_bound
from toolrail.claude.bounds import BYTES_PER_TOKEN
from toolrail.core import summaries
from toolrail.core.limits import USEFUL_REPLY
from toolrail.core.stand_ins import beginning
from toolrail.core.transcript import Part, text_block, text_of
from toolrail.driver.replies import budget, probes
from toolrail.driver.replies.prompt import Prompt, count
from toolrail.logs import log
from toolrail.privacy import scrubbing

_MAX_TOKENS = 4_096  # thinking counts too
_OUTPUT_PRICE = 5  # times that of input
_CHARACTERS_PER_WORD = 7
_SHRINKS = 4
_TRIES = 3
"""For a summary that is cut short, or whose turns are too long. Each asks for half as much as the last."""
_FRESH = 0.9  # of its caps, with which a run can pay for as much as the next one could


class CannotPayNow(Exception):
    """This run or this day cannot pay for a summary, but a later one may. No turn is dropped over that."""


async def summarise(prompt: Prompt, parts: list[Part], *, characters: int, spare: float) -> str | None:
    """A whole summary of about so many characters, or None if these turns will never get one.

    It uses at most what a prompt of `spare` tokens would. A failure that may pass is raised, for the retries
    and the pause that any request gets.
    """
    driver, said = prompt.driver, summaries.lines(parts)
    words, shown = characters // _CHARACTERS_PER_WORD, prompt.window * BYTES_PER_TOKEN
    for tried in range(_TRIES):
        sized = await _sized_request(prompt, said, words, shown, spare)
        if sized is None:
            full, left = prompt.allowances(int(max(spare, 0)))
            if not tried and min(left) < min(full) * _FRESH:
                raise CannotPayNow
            return None
        extra = budget.side_fields(driver)
        plan = budget.Plan(prompt.model, sized.tokens, sized.request["max_tokens"], [], extra, "compaction")
        reserved = await budget.reserve(driver, plan)
        if isinstance(reserved, str):
            raise CannotPayNow
        try:
            reply = await budget.send(driver, {**sized.request, "max_tokens": reserved.max_tokens}, None)
        except RequestFailed as failure:
            if not (failure.blames_input or await probes.takes_message_alone(prompt, failure)):
                raise
            log.warning("A request for a summary failed. %s", scrubbing.scrub(driver.vault, failure))
            if failure.cause != "too_long":
                return None
            shown = sized.characters // 2
            continue
        budget.settle(driver, reserved, reply)
        if reply.stop_reason == "end_turn":
            return beginning(text_of(reply.content).strip(), 2 * characters) or None
        if reply.stop_reason != "max_tokens":
            return None
        words = sized.words // 2
        spare -= reply.usage.prompt_tokens + _OUTPUT_PRICE * reply.usage.output_tokens
    return None


class _Sized(NamedTuple):
    request: dict[str, Any]
    tokens: int
    """A bound on its prompt."""
    characters: int
    """Of the turns that it shows."""
    words: int
    """That it asks for."""


async def _sized_request(
    prompt: Prompt, said: list[summaries.Line], words: int, characters: int, spare: float
) -> _Sized | None:
    """The request, with the turns cut until it and its reply fit `spare`. None if they cannot."""
    max_tokens = int(min(_MAX_TOKENS, spare / (3 * _OUTPUT_PRICE)))
    if max_tokens < USEFUL_REPLY:
        return None
    room = int(min(spare - _OUTPUT_PRICE * max_tokens, prompt.window * 0.8))
    words, characters = min(words, max_tokens // 2), min(characters, room * BYTES_PER_TOKEN)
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
        characters = min(characters, len(question))
        tokens = input_bound([system, question]) + REQUEST_OVERHEAD
        if tokens > room and (counted := await count(prompt.driver, request)):
            tokens = counted.bound
        if tokens <= room:
            return _Sized(request, tokens, characters, words)
        characters = int(characters * 0.8 * room / tokens)
    return None
