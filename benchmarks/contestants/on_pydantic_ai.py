"""pydantic-ai, plain and made durable by DBOS."""

from contextlib import asynccontextmanager

from anthropic import AsyncAnthropic
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from benchmarks import shop


def model(url):
    provider = AnthropicProvider(anthropic_client=AsyncAnthropic(base_url=url))
    return AnthropicModel(shop.MODEL, provider=provider, settings={"max_tokens": shop.MAX_TOKENS})


def text_to(show):
    """An `event_stream_handler`."""

    async def handle(ctx, events):
        async for event in events:
            match event:
                case PartStartEvent(part=TextPart(content=text)):
                    show(text)
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                    show(text)

    return handle


def launch_dbos(folder):
    from dbos import DBOS

    database = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(
        config={"name": "bench", "system_database_url": database, "log_level": "ERROR", "enable_otlp": False}
    )
    DBOS.launch()


@asynccontextmanager
async def plain(url, folder, longest):
    agent = Agent(model(url), instructions=shop.SYSTEM, tools=shop.TOOLS)
    limits = UsageLimits(request_limit=longest)

    async def talk(id, questions, show):
        (question,) = questions
        await agent.run(question, usage_limits=limits, event_stream_handler=text_to(show))

    yield talk


@asynccontextmanager
async def durable(url, folder, longest):
    """Each tool is a step, as otherwise its result is not stored and recovery runs it again."""
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    shown = []
    agent = Agent(
        model(url),
        name="support",
        instructions=shop.SYSTEM,
        tools=[DBOS.step()(function) for function in shop.TOOLS],
        capabilities=[DBOSDurability(event_stream_handler=text_to(shown.append))],
    )

    @DBOS.workflow()
    async def answer(question):
        return (await agent.run(question, usage_limits=UsageLimits(request_limit=longest))).output

    async def talk(id, questions, show):
        (question,) = questions
        shown.clear()
        await answer(question)
        show("".join(shown))

    launch_dbos(folder)
    try:
        yield talk
    finally:
        DBOS.destroy()
