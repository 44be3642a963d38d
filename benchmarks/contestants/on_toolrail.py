"""toolrail with every guard on: redaction, output contracts, a guard function, and both dollar caps."""

import os
from contextlib import asynccontextmanager

from anthropic import AsyncAnthropic

from benchmarks import shop
from toolrail import Agent, Limits, Money, Quote, ToolError, tool
from toolrail.journal.db.encryption import new_key
from toolrail.rules import Check, Once, Total


def signed_in(ctx, call):
    if ctx.user is None or not call.arguments["order_id"].startswith("ORD-"):
        raise ToolError("Ask the customer to sign in.")


def price(ctx, arguments):
    return Quote(f"Add a note to order {arguments['order_id']}", charges=Money("0.50", "EUR"))


def build(client, db, longest, quote=None, **more):
    """An agent whose limits leave room for a run of `longest` turns, even with nothing cached."""
    tokens = 100_000 + longest * (10_000 + 500 * longest)
    usd = tokens * 5 / 1e6
    options = {shop.WRITE: {"effect": "write", "rate": f"{longest}/minute", "quote": quote}}
    return Agent(
        "support",
        model=shop.MODEL,
        max_tokens=shop.MAX_TOKENS,
        system=shop.SYSTEM,
        tools=[tool(**options.get(each.__name__, {"effect": "read"}))(each) for each in shop.TOOLS],
        client=client,
        db=db,
        redact=True,
        guards=[signed_in],
        limits=Limits(
            iterations=longest, calls_per_tool=longest, tokens=tokens, usd=usd, user_usd_per_day=2 * usd
        ),
        **more,
    )


@asynccontextmanager
async def everything(url, folder, longest):
    async def drop(delivery):
        pass

    os.environ["TOOLRAIL_KEY"] = new_key()
    rules = [
        Check(lambda ctx, arguments: len(arguments["note"]) < 100),
        Once("order_id"),
        Total(at_most=Money(longest, "EUR"), of="charges", window="30 days"),
    ]
    async with guarded(url, folder, longest, quote=price, rules=rules, deliver=[drop]) as talk:
        yield talk


@asynccontextmanager
async def guarded(url, folder, longest, **more):
    async def talk(id, questions, show):
        def listen(event):
            if event.kind == "text":
                show(event.text)

        for question in questions:
            result = await agent.run(question, user=f"user-of-{id}", conversation=id, on_event=listen)
            if result.status != "completed":
                raise RuntimeError(f"The run ended as {result.status}: {result.reason}")

    async with (
        AsyncAnthropic(base_url=url) as client,
        build(client, folder / "toolrail.db", longest, **more) as agent,
    ):
        yield talk
