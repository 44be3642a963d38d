"""Checks what Claude is about to say to the customer: its amounts, and with the agent's `check_reply`."""

from dataclasses import replace

from toolrail.core import events as e
from toolrail.core import prompts, receipts, stop_reasons
from toolrail.core.receipts import Told
from toolrail.driver.deps import HOOK_SECONDS
from toolrail.driver.driver import Driver
from toolrail.errors import JournalError, ToolError
from toolrail.money import Money, money_in_words
from toolrail.privacy import scrubbing
from toolrail.rules.replies import misstates
from toolrail.tools import RESULT_LIMIT
from toolrail.tools.execution import ask
from toolrail.views.lines import state_told


def may_be_dropped(driver: Driver) -> bool:
    """Then the next reply's text is shown only once it has passed."""
    return bool(driver.settings.check_reply or (not driver.run.misstatements and _payments(driver)))


async def checked(driver: Driver, reply: e.Responded) -> e.Responded:
    """The reply as it is to be recorded. Wrong amounts send it back only once, as that check can err."""
    if not reply.said:
        return reply
    text, payments, objection = driver.vault.display(reply.said), _payments(driver), None
    moved = [
        Money.parse(it) for told in payments for name in ("pays", "charges") if (it := told["quote"][name])
    ]
    if moved and misstates(text, moved):
        reply = replace(reply, misstates=True)
        if not driver.run.misstatements:
            objection = prompts.misstated([f"{it['tool']} {money_in_words(it['quote'])}" for it in payments])
    objection = objection or await _objection(driver, text)
    if objection is None:
        return reply
    reaction = stop_reasons.reject_draft(driver.run, reply.said, objection)
    return replace(reply, **reaction._asdict(), calls=[], malformed=[], objection=objection)


def _payments(driver: Driver) -> list[Told]:
    """What a child says is for its parent, whose own reply is checked."""
    if driver.header.parent:
        return []
    done = (
        it for it in receipts.of_run(driver.state, driver.run) if it["quote"] and state_told(it) == "done"
    )
    return [it for it in done if it["quote"]["pays"] or it["quote"]["charges"]]


async def _objection(driver: Driver, text: str) -> str | None:
    if (check := driver.settings.check_reply) is None:
        return None
    try:
        await driver.prepare_deps()
        if await ask(check, driver.context(), text, seconds=HOOK_SECONDS):
            return None
    except JournalError:
        raise
    except ToolError as error:
        return scrubbing.scrub_within(driver.vault, error, RESULT_LIMIT).strip() or prompts.REPLY_REFUSED
    except Exception as error:
        scrubbing.log_failure(driver.vault, "The agent's check_reply raised, so the reply is dropped.", error)
    return prompts.REPLY_REFUSED
