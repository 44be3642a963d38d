"""Finds out whether a refusal that points at nothing is about the conversation after all.

Such a refusal pauses the run. But if its cause lies in an earlier turn, every later message would be paused
too. So when a second message in a row meets one, two tiny requests tell an outage from that.
"""

from toolrail.claude import REQUEST_OVERHEAD, RequestFailed, input_bound
from toolrail.core.transcript import attachments_of
from toolrail.core.vocabulary import Block
from toolrail.driver.replies import budget
from toolrail.driver.replies.prompt import Prompt

_MAX_TOKENS = 16


async def takes_message_alone(prompt: Prompt, failure: RequestFailed) -> bool:
    """Whether the last run met the same refusal, although the API takes the user's new message by itself."""
    run, last = prompt.driver.run, prompt.driver.state.last_run
    is_again = last is not None and last.paused is not None and last.paused.cause == failure.cause
    if not (failure.refused and is_again and run.message and run.has_sender):
        return False
    if run.iterations or attachments_of(run.message.content):
        return False
    messages = [{"role": "user", "content": run.message.content}]
    tokens = prompt.prefix.size + input_bound(messages) + REQUEST_OVERHEAD
    return await _is_accepted(prompt, messages, tokens) is True


async def blames_earlier_turns(prompt: Prompt, failure: RequestFailed) -> bool:
    """Whether the API takes the message alone, and then refuses the same request with the earlier turns."""
    if not await takes_message_alone(prompt, failure):
        return False
    return await _is_accepted(prompt, prompt.transcript.messages(), prompt.size().bound) is False


async def _is_accepted(prompt: Prompt, messages: list[Block], tokens: int) -> bool | None:
    """None if the caps leave no room to ask."""
    driver = prompt.driver
    plan = prompt.plan(tokens)._replace(max_tokens=_MAX_TOKENS, purpose="probe")
    reserved = await budget.reserve(driver, plan)
    if isinstance(reserved, str):
        return None
    try:
        reply = await budget.send(driver, prompt.probe(messages, reserved.max_tokens), None)
    except RequestFailed as failure:
        if not failure.refused:
            raise
        return False
    budget.settle(driver, reserved, reply)
    return True
