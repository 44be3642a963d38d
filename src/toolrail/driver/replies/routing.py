"""Applies an agent's router: which model answers, which tools it sees, and the prefix that follows.

With deferred loading, a conversation's first choice of tools is its prefix for good, and later ones are
loaded by reference. Without it a new choice is a new prefix, which costs the cache and earlier thinking.
"""

import asyncio
import json
from dataclasses import replace

from toolrail.claude import REQUEST_OVERHEAD, RequestFailed, build_request, input_bound, profile
from toolrail.config.catalogue import Prefix
from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.quotations import with_quotations
from toolrail.core.transcript import text_block, text_of
from toolrail.driver.driver import Driver
from toolrail.driver.replies import budget
from toolrail.errors import SetupError
from toolrail.logs import log
from toolrail.privacy import scrubbing
from toolrail.routing import ClassifierRouter, LocalRouter
from toolrail.routing.routers import Classification, Classifier

FAILURES_BEFORE_ESCALATION = 2
CLASSIFIER_TIMEOUT = 15.0
_CLASSIFIER_TOKENS = 1024  # the answer is short, but thinking counts too
_CLASSIFIER_READS = 4_000  # characters of each message


async def route(driver: Driver) -> list[str]:
    """Chooses for the run's message, and returns what Claude should be told of the choice."""
    catalogue, state, run = driver.catalogue, driver.state, driver.run
    router = catalogue.router
    if router is None or catalogue.search is None or run.message is None:
        return []
    before = state.route
    chosen = await (
        _by_index(driver, router) if isinstance(router, LocalRouter) else _classify(driver, router)
    )
    if chosen is None:
        chosen = _choice(driver, "fallback", list(catalogue.tools))
    wanted = {
        *catalogue.pinned,
        *chosen.tools,
        *([run.choice["name"]] if run.choice and "name" in run.choice else []),
    }
    new = catalogue.in_order(wanted - set(before.tools)) if before else []
    if before and (chosen.deferred or not new):
        wanted.update(before.tools)
    driver.add(replace(chosen, tools=catalogue.in_order(wanted)))
    return (
        [prompts.may_fit(new, catalogue.search.name)]
        if new and chosen.deferred and chosen.by != "fallback"
        else []
    )


def _choice(
    driver: Driver, by: e.RoutedBy, tools: list[str], tier: tuple[str, str | None] | None = None
) -> e.Routed:
    router, before = driver.catalogue.router, driver.state.route
    assert router is not None
    model, effort = tier or (driver.settings.model, driver.settings.effort)
    deferred = profile(model).tool_reference if router.deferred is None else router.deferred
    return e.Routed(by, model, effort, tools, deferred and (before is None or before.deferred))


def _messages(driver: Driver) -> list[str]:
    """The user's last few, since "yes, do that" says nothing alone."""
    runs = list(driver.state.runs_by_message.values())[-3:]
    return [with_quotations(run.message.content)[:_CLASSIFIER_READS] for run in runs if run.message]


async def _by_index(driver: Driver, router: LocalRouter) -> e.Routed | None:
    try:
        names = await asyncio.to_thread(driver.catalogue.find, _messages(driver)[-1], router.k)
    except Exception as error:
        scrubbing.log_failure(driver.vault, "The router failed, so every tool is offered.", error)
        return None
    return _choice(driver, "index", names)


async def _classify(driver: Driver, router: ClassifierRouter) -> e.Routed | None:
    tools = driver.catalogue.routable
    answer = await _ask_classifier(driver, router, Classifier(router, tools))
    if answer is None:
        log.warning("The classifier gave no usable answer, so every tool is offered.")
        return None
    names = [tool.name for tool in tools if not tool.group or tool.group in answer.groups]
    tier = (router.strong, router.strong_effort) if answer.strong else (router.fast, driver.settings.effort)
    return replace(_choice(driver, "classifier", names, tier), groups=answer.groups)


async def _ask_classifier(
    driver: Driver, router: ClassifierRouter, classifier: Classifier
) -> Classification | None:
    *earlier, latest = _messages(driver)
    question = json.dumps({"earlier_messages": earlier, "latest_message": latest}, ensure_ascii=False)
    system, messages = [text_block(classifier.system)], [{"role": "user", "content": [text_block(question)]}]
    size = input_bound([system, messages, classifier.schema]) + REQUEST_OVERHEAD
    extra = budget.side_fields(driver)
    plan = budget.Plan(router.fast, size, _CLASSIFIER_TOKENS, [], extra, "routing")
    reserved = await budget.reserve(driver, plan)
    if isinstance(reserved, str):
        return None
    request = build_request(
        model=router.fast,
        system=system,
        tools=[],
        messages=messages,
        max_tokens=reserved.max_tokens,
        effort="low",
        output_schema=classifier.schema,
        extra=extra,
    )
    try:
        async with asyncio.timeout(CLASSIFIER_TIMEOUT):
            reply = await budget.send(driver, request, None)
    except TimeoutError:
        driver.add(e.Settled(reserved.request, "The classifier took too long.", lost=True))
        return None
    except (RequestFailed, SetupError):
        return None
    budget.settle(driver, reserved, reply)
    return classifier.read(text_of(reply.content)) if reply.stop_reason == "end_turn" else None


def _current(driver: Driver) -> e.Routed | None:
    return driver.state.route if driver.catalogue.router else None


def tier(driver: Driver) -> tuple[str, str | None]:
    """The model and effort of the next request. A follow-up run stays with the last choice."""
    current, router = _current(driver), driver.catalogue.router
    if current and isinstance(router, ClassifierRouter) and current.model in (router.fast, router.strong):
        return current.model, current.effort
    return driver.settings.model, driver.settings.effort


def escalate_if_failing(driver: Driver) -> None:
    current, router, run = _current(driver), driver.catalogue.router, driver.run
    if not (
        current and isinstance(router, ClassifierRouter) and current.model == router.fast != router.strong
    ):
        return
    if max(run.failing_turns, run.retries) >= FAILURES_BEFORE_ESCALATION:
        driver.add(_choice(driver, "handover", current.tools, (router.strong, router.strong_effort)))


def found(driver: Driver, finished: e.CallFinished, names: list[str]) -> list[e.Event]:
    """Offers what Claude's search found."""
    current = _current(driver)
    if current is None:
        return [finished]
    offered = replace(
        current, by="search", tools=driver.catalogue.in_order({*current.tools, *names}), groups=[]
    )
    unloaded = [name for name in names if name not in (driver.state.loaded or ())]
    if current.deferred and unloaded:
        blocks = [{"type": "tool_reference", "tool_name": name} for name in unloaded]
        return [offered, replace(finished, blocks=blocks)]
    return [offered, replace(finished, text=prompts.found(names), is_json=False)]


def stop_deferring(driver: Driver, refusal: str) -> bool:
    current = _current(driver)
    if current and current.deferred and ("defer_loading" in refusal or "tool_reference" in refusal):
        driver.add(replace(current, by="fallback", deferred=False))
        return True
    return False


def configure(driver: Driver, *, afresh: bool = False) -> Prefix:
    """The prefix of the next request. If it is not the last one, that is recorded."""
    catalogue, state, current = driver.catalogue, driver.state, _current(driver)
    forced = (driver.run.choice or {}).get("name")
    if (
        current
        and current.deferred
        and state.loaded
        and not afresh
        and (forced is None or forced in state.loaded)
    ):
        kept = catalogue.prefix(tuple(state.loaded), True)
        if kept.digest == state.definitions:
            return kept
    prefix = (
        catalogue.prefix(tuple(current.tools), current.deferred) if current else catalogue.prefix(None, False)
    )
    if afresh or prefix.digest != state.definitions:
        driver.writer.configure(prefix.digest, prefix.body(), current.tools if current else None)
    return prefix
