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
from toolrail.rules.replies import misstates, names_money
from toolrail.tools import RESULT_LIMIT
from toolrail.tools.execution import ask


def may_be_dropped(driver: Driver) -> bool:
    """Then the next reply's text is shown only once it has passed."""
    return bool(driver.settings.check_reply or (not driver.run.misstatements and _has_paid(driver)))


async def checked(driver: Driver, reply: e.Responded) -> e.Responded:
    """The reply as it is to be recorded. Wrong amounts send it back only once, as that check can err."""
    if not (reply.said and (driver.settings.check_reply or _has_paid(driver))):
        return reply
    text, objection = driver.vault.display(reply.said), None
    payments = _payments(driver) if names_money(text) else []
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


def _has_paid(driver: Driver) -> bool:
    """What a child says is for its parent, whose own reply is checked."""
    return not driver.header.parent and receipts.has_moved_money(driver.state, driver.run)


def _payments(driver: Driver) -> list[Told]:
    touched = receipts.of_run(driver.state, driver.run) if _has_paid(driver) else []
    return list(filter(receipts.is_payment, touched))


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
