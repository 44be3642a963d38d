"""The next request for a reply: what it holds, how large it is, and how large the caps let it be."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from toolrail.claude import (
    REQUEST_OVERHEAD,
    RequestFailed,
    build_request,
    can_force,
    input_bound,
    input_estimate,
    profile,
    with_container,
)
from toolrail.claude.counting import countable
from toolrail.core.limits import Allowance, allowance
from toolrail.core.transcript import Measured, Part, references
from toolrail.core.vocabulary import Block
from toolrail.driver.driver import Driver
from toolrail.driver.replies import budget, routing
from toolrail.errors import SetupError

COUNT_MARGIN = 1.1
"""The API calls its own count an estimate, so this many times as much is reserved."""


class Size(NamedTuple):
    """A prompt's tokens."""

    bound: int
    likely: int
    counted: bool = False
    """The API was asked, and answered."""


class Prompt:
    """The transcript as it stands, behind the prefix and for the model that the run has now."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.transcript = driver.state.transcript
        self.prefix = routing.configure(driver)
        self.model, self._effort = routing.tier(driver)
        self.window = profile(self.model).context

    @property
    def measured(self) -> Measured | None:
        """The last size that the API reported, unless another model's tokenizer found it."""
        measured = self.transcript.measured
        return measured if measured and measured.model == self.model else None

    def size(self) -> Size:
        """What the API reported last time, and the bytes of all that is new since. It sends nothing."""
        measured, new = self.measured, self._blocks(self.transcript.unsent)
        if measured and measured.inserted is None:
            bound, likely = measured.tokens, measured.tokens
        else:
            earlier = self._blocks(self.transcript.accepted)
            bound, likely = (
                self.prefix.size + input_bound(earlier),
                self.prefix.likely + input_estimate(earlier),
            )
        if measured:
            # Under another prompt the old size still holds the history, and the old prefix on top.
            prefix = 0 if measured.definitions == self.prefix.digest else self.prefix.size
            reported = measured.tokens + prefix + input_bound(measured.inserted or ())
            bound = reported if measured.inserted is None else min(bound, reported)
        message = self.driver.run.message
        bound += input_bound([new, message and message.output]) + REQUEST_OVERHEAD
        return Size(bound, likely + input_estimate(new))

    def _blocks(self, parts: Iterable[Part]) -> list[Block | None]:
        """Their blocks, and the deferred tools that those load."""
        blocks = [block for part in parts for block in part.blocks]
        definitions = self.driver.catalogue.definitions
        return [*blocks, *(definitions.get(name) for block in blocks for name in references(block))]

    async def counted(self, size: Size) -> Size:
        """The size by the API's count, or as it was if there is no count to be had."""
        counted = await count(self.driver, self.request(self.driver.settings.max_tokens))
        return counted._replace(bound=min(counted.bound, size.bound)) if counted else size

    def plan(self, input_tokens: int) -> budget.Plan:
        settings, prefix = self.driver.settings, [*self.prefix.tools, *self.prefix.system]
        max_tokens = settings.max_tokens * self.driver.run.room
        return budget.Plan(self.model, input_tokens, max_tokens, prefix, settings.request)

    def allowances(self, tokens: int) -> tuple[Allowance, Allowance]:
        """How large a prompt the caps allow at the start of a run, and now. Prices depend on `tokens`."""
        run, limits = self.driver.run, self.driver.settings.limits
        bound = budget.bound(self.driver, self.plan(max(tokens, 1)))
        return (
            allowance(bound, limits, tokens=0, cost=0),
            allowance(bound, limits, tokens=run.tokens, cost=run.spent),
        )

    def request(self, max_tokens: int) -> dict[str, Any]:
        message = self.driver.run.message
        return build_request(
            model=self.model,
            system=self.prefix.system,
            tools=self.prefix.tools,
            messages=self.transcript.messages(),
            max_tokens=max_tokens,
            tool_choice=self._choice(),
            effort=self._effort,
            output_schema=message.output if message and message.output_enforced else None,
            extra=with_container(self.driver.settings.request, self.transcript.container),
        )

    def probe(self, messages: list[Block], max_tokens: int) -> dict[str, Any]:
        """A request that only asks whether the API takes these messages. No server tool runs."""
        return build_request(
            model=self.model,
            system=self.prefix.system,
            tools=self.prefix.tools,
            messages=messages,
            max_tokens=max_tokens,
            tool_choice={"type": "none"},
            effort=self._effort,
            extra=self.driver.settings.request,
        )

    def _choice(self) -> Block | None:
        run, settings = self.driver.run, self.driver.settings
        choice = {"type": "none"} if run.closing else run.choice
        if choice and choice["type"] == "none":
            return choice
        if not can_force(self.model, settings.request):
            choice = None  # an instruction stands in for it
        if settings.parallel_calls:
            return choice
        return {**(choice or {"type": "auto"}), "disable_parallel_tool_use": True}


def with_margin(tokens: int) -> int:
    return int(tokens * COUNT_MARGIN) + REQUEST_OVERHEAD


async def count(driver: Driver, request: dict[str, Any]) -> Size | None:
    """Asks the API for a request's size. None if it will not say, as on Bedrock and many gateways.

    A passing fault is raised, so that no turn gives way over it. A plain 500 is not, since some gateways
    answer every count so. Media that the API cannot read are raised, since the request would fail too.
    """
    if (fit := countable(request)) is None:
        return None
    try:
        tokens = await driver.setup.claude.count(fit.request)
    except SetupError:
        return None
    except RequestFailed as failure:
        if (failure.retryable and failure.cause != "server") or (failure.cause == "media" and failure.code):
            raise
        return None
    bound = with_margin(tokens) + sum(map(input_bound, fit.left_out))
    return Size(bound, tokens + sum(map(input_estimate, fit.left_out)), counted=True)
