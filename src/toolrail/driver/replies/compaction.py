"""Shortens what Claude is sent: in good time where it can, and as far as it must where a request cannot fit.

Old bulky results and media give way first, which costs nothing. Then older turns give way to a summary, and
last the newest results are cut. Each decision is a `Compacted` event, and the journal keeps everything.
"""

from toolrail.claude.bounds import BYTES_PER_TOKEN
from toolrail.core import events as e
from toolrail.core import stand_ins
from toolrail.core.limits import Allowance
from toolrail.core.transcript import text_of
from toolrail.driver.driver import Driver
from toolrail.driver.replies import retries
from toolrail.driver.replies.prompt import Prompt, Size
from toolrail.driver.replies.summaries import CannotPayNow, summarise
from toolrail.driver.replies.weights import SMALL, Context
from toolrail.logs import log

WINDOW_SHARE = 0.8
"""The part of the model's context at which a conversation is compacted."""
DOLLAR_SHARE = 1 / 3
"""The part of a dollar cap that earlier turns may cost when the cache is cold."""
TOKEN_SHARE = 1 / 5
"""The same for the cap on tokens. It is less, because there every request counts them in full."""
_LEAST_LIMIT = 1_000  # tokens of earlier turns that are allowed under any cap
_STAND_IN = (1_500, 24_000)  # the least and the most characters of a summary, and of the calls beside it
_LEAST_LAST_RESORT = 200


async def compact(driver: Driver) -> None:
    """Summarises all but the most recent turns now, whatever their size. It needs an open run."""
    await retries.or_pause(driver, lambda _: _compact(driver))


async def _compact(driver: Driver) -> None:
    prompt = Prompt(driver)
    size = prompt.size()
    context = Context(prompt, size, between_runs=True)
    full, left = prompt.allowances(size.likely)
    end = context.recent(context.weight() * 0.75)
    if not context.movable(end):
        return
    limit = min(_size_limit(prompt), _cap_limit(full, context.prefix))
    await _drop(context, "asked", end, limit, spare=min(left))


async def keep_short(prompt: Prompt, size: Size) -> bool:
    """Compacts if the context nears the window, or leaves too little of the caps. True if it did."""
    if prompt.driver.settings.compact is False or size.likely < SMALL:
        return False
    full, left = prompt.allowances(size.likely)
    most = _size_limit(prompt)
    if size.likely <= min(most, min(left) * TOKEN_SHARE):
        return False
    context = Context(prompt, size)
    if context.fixed > min(prompt.window, *left):  # the message cannot be sent, so nothing gives way to it
        return False
    # Later in a run, earlier turns also give way before they would make the next request the last.
    usual = _cap_limit(full, context.prefix)
    by_caps = min(usual, max(min(left) / 2, usual / 2, _LEAST_LIMIT))
    spare = (min(left) - context.fixed) / 2
    if _waits_for_the_round(context, size, min(most, usual)):
        return False
    if size.likely > most:
        # Where the prefix and the message alone are too much, compacting at every turn would not help.
        limit = min(by_caps, most if context.fixed >= most else max(most - context.fixed, most / 4))
        return context.weight() > limit and await _shorten(context, "size", limit, spare)
    return context.weight(0, context.last) > by_caps and await _shorten(context, "limit", by_caps, spare)


def _waits_for_the_round(context: Context, size: Size, limit: float) -> bool:
    """Whether to put a compaction off, because Claude is about to read the results of its calls.

    The thinking behind those calls is bound to all earlier turns, and would go with them. Only a run that
    outgrows the limit by itself, or nears the window, cannot wait for its end.
    """
    if all(part.source != "result" for part in context.prompt.transcript.unsent):
        return False
    is_long_run = context.weight(context.current, context.last) > limit
    return not is_long_run and size.likely <= context.prompt.window * WINDOW_SHARE


async def make_room(prompt: Prompt, size: Size, tokens: float, cause: e.Shortening) -> bool:
    """Takes one step towards a prompt of so many tokens. False if no step can lead there."""
    driver, context = prompt.driver, Context(prompt, size, at_most=cause == "limit")
    available = tokens - context.fixed
    is_short_message = context.fixed - context.prefix < SMALL
    if available < SMALL and not (cause == "too_long" and is_short_message):
        return False
    earlier = context.weight(0, context.last)
    allowed = max(available - context.fresh, available / 2, 0)
    if driver.settings.compact is False:
        return _replace(driver, cause, context.cut_fresh(available - earlier))
    full, left = prompt.allowances(size.likely)
    # A run that has spent its cap just ends. That is no reason to lose a conversation of ordinary size.
    is_in_the_way = earlier > _cap_limit(full, context.prefix) / 2
    may_drop = earlier > allowed and (cause == "too_long" or not driver.run.iterations or is_in_the_way)
    spare = min(min(left) - context.fixed, 2 * max(available, 20 * SMALL)) / 2
    if may_drop and await _shorten(context, cause, allowed, spare):
        return True
    aside = context.put_aside(context.last)
    earlier = context.weight(0, context.last)
    if aside and (may_drop or earlier + min(context.fresh, SMALL) <= available):
        return _replace(driver, cause, aside)
    if may_drop and context.movable(context.last) >= SMALL:
        if await _drop(context, cause, context.last, allowed, spare):
            return True
        return _replace(driver, cause, context.cut_fresh(available - earlier))
    if may_drop and earlier + min(context.fresh, SMALL) > available and _cut_summary(context, cause, allowed):
        return True
    return _replace(driver, cause, context.cut_fresh(available - earlier))


async def drop_refused(prompt: Prompt, part: int) -> bool:
    """Summarises the turns up to one in which the API refuses something. False if that is the open run."""
    size = prompt.size()
    context = Context(prompt, size)
    end = context.turn_after(part)
    if end is None:
        return False
    full, left = prompt.allowances(size.likely)
    limit = min(_size_limit(prompt), _cap_limit(full, context.prefix))
    return await _drop(context, "refused", end, limit, spare=(min(left) - context.fixed) / 2)


def _size_limit(prompt: Prompt) -> float:
    setting = prompt.driver.settings.compact
    return min(prompt.window * WINDOW_SHARE, prompt.window if isinstance(setting, bool) else setting)


def _cap_limit(full: Allowance, prefix: float) -> float:
    """The tokens of earlier turns that leave a run enough of its caps."""
    shares = (full.by_tokens - prefix) * TOKEN_SHARE, (full.by_dollars - prefix) * DOLLAR_SHARE
    return max(min(shares), _LEAST_LIMIT)


async def _shorten(context: Context, cause: e.Shortening, limit: float, spare: float) -> bool:
    """Brings the history well below `limit`, so that the cache has a long time to pay off."""
    end = context.recent(limit)
    least_gain = 0 if cause == "too_long" else limit / 4
    if context.movable(end) <= least_gain:
        return False
    aside = context.put_aside(end)
    if aside and context.movable(end) <= limit / 4:
        return _replace(context.prompt.driver, cause, aside)
    return await _drop(context, cause, end, limit, spare)


def _cut_summary(context: Context, cause: e.Shortening, limit: float) -> bool:
    """Shortens the notice for earlier turns itself, where even that is too much."""
    first, state = context.parts[0], context.prompt.driver.state
    characters = max(int(limit / 4), _LEAST_LAST_RESORT)  # of the summary, and of the calls
    summary = stand_ins.beginning(state.transcript.summary or "", characters) or None
    notice = stand_ins.for_turns(state, summary, is_whole=False, room=characters, detail="results")
    if first.source != "summary" or len(notice) >= len(text_of(first.blocks)):
        return False
    context.prompt.driver.add(e.Compacted(cause, dropped=1, notice=notice, summary=summary))
    return True


def _replace(driver: Driver, cause: e.Shortening, texts: dict[str, str]) -> bool:
    if texts:
        log.info("Conversation %s: %d block(s) give way (%s)", driver.header.id, len(texts), cause)
        driver.add(e.Compacted(cause, texts))
    return bool(texts)


async def _drop(context: Context, cause: e.Shortening, end: int, limit: float, spare: float) -> bool:
    """Puts a summary and the journal's record of calls in the place of the parts before `end`.

    False if they stay, because only a later run can pay for their summary.
    """
    prompt, driver = context.prompt, context.prompt.driver
    least, most = _STAND_IN
    characters = int(min(max(limit * BYTES_PER_TOKEN / 8, least), most))
    leaving = [part for index, part in enumerate(context.parts[:end]) if index not in context.pinned]
    try:
        new = await summarise(prompt, leaving, characters=characters, spare=spare)
    except CannotPayNow:
        return False
    summary = new or stand_ins.beginning(prompt.transcript.summary or "", characters) or None
    notice = stand_ins.for_turns(driver.state, summary, is_whole=bool(new), room=characters, detail="results")
    kept = sorted(index for index in context.pinned if index < end)
    log.info(
        "Conversation %s: earlier turns are %s (%s)",
        driver.header.id,
        "summarised" if new else "dropped",
        cause,
    )
    driver.add(e.Compacted(cause, {}, end, kept, notice, summary, summarised=bool(new)))
    await driver.commit()
    return True
