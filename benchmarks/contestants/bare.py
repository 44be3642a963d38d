"""Loops with no guards and no storage."""

import functools
import json
from contextlib import asynccontextmanager

from anthropic import AsyncAnthropic, beta_async_tool

from benchmarks import shop

FUNCTIONS = {function.__name__: function for function in shop.TOOLS}
DEFINITIONS = [beta_async_tool(function).to_dict() for function in shop.TOOLS]
SETTINGS = {"model": shop.MODEL, "max_tokens": shop.MAX_TOKENS}


def _loop(ask):
    async def talk(id, questions, show):
        messages = []
        for question in questions:
            content = [{"type": "text", "text": question}]
            while content:
                messages.append({"role": "user", "content": content})
                blocks = await ask(messages, show)
                messages.append({"role": "assistant", "content": blocks})
                content = [await _answer(block) for block in blocks if block["type"] == "tool_use"]

    return talk


async def _answer(call):
    result = await FUNCTIONS[call["name"]](**call["input"])
    return {
        "type": "tool_result",
        "tool_use_id": call["id"],
        "content": json.dumps(result, separators=(",", ":")),
    }


@asynccontextmanager
async def raw(url, folder, longest):
    """toolrail's own way to the API, with nothing on top."""
    from toolrail.claude import Claude, build_request

    system = [{"type": "text", "text": shop.SYSTEM}]

    async def ask(messages, show):
        request = build_request(**SETTINGS, system=system, tools=DEFINITIONS, messages=messages, extra=None)
        reply = await claude.send(request, lambda kind, text, tool: kind == "text" and show(text))
        return reply.content

    async with AsyncAnthropic(base_url=url) as client:
        claude = Claude(client)
        yield _loop(ask)


@asynccontextmanager
async def typed(url, folder, longest):
    async def ask(messages, show):
        async with client.messages.stream(
            **SETTINGS, system=shop.SYSTEM, tools=DEFINITIONS, messages=messages
        ) as stream:
            async for text in stream.text_stream:
                show(text)
            return [block.to_dict() for block in (await stream.get_final_message()).content]

    async with AsyncAnthropic(base_url=url) as client:
        yield _loop(ask)


@asynccontextmanager
async def runner(url, folder, longest):
    """By default the runner leaves the history on the server. Here it sends it, as all the others do."""
    tools = [beta_async_tool(_as_text(function)) for function in shop.TOOLS]

    async def talk(id, questions, show):
        (question,) = questions
        async for stream in client.beta.messages.tool_runner(
            **SETTINGS,
            system=shop.SYSTEM,
            tools=tools,
            messages=[{"role": "user", "content": question}],
            stream=True,
            thread=False,
        ):
            async for text in stream.text_stream:
                show(text)

    async with AsyncAnthropic(base_url=url) as client:
        yield talk


def _as_text(function):
    @functools.wraps(function)
    async def call(**arguments):
        return json.dumps(await function(**arguments), separators=(",", ":"))

    return call
