"""`toolrail worker`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli.targets import Db
from toolrail.cli.terminal import plain
from toolrail.loading import load_agent

if TYPE_CHECKING:
    from toolrail import Agent

commands = typer.Typer()


@commands.command()
def worker(
    apps: Annotated[
        list[str], typer.Argument(metavar="APP...", help="The agents: app.py:agent or package.module:agent.")
    ],
    temporal: Annotated[str, typer.Option(metavar="ADDRESS", help="Temporal's host:port.")],
    temporal_namespace: Annotated[
        str | None, typer.Option(help="Temporal's namespace; else TEMPORAL_NAMESPACE, else 'default'.")
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=10_000, help="Conversations at a time, for each agent.")
    ] = 100,
    db: Db = None,
) -> None:
    """Run conversations that Temporal hands out, from a PostgreSQL journal."""
    import asyncio
    import logging

    agents = [load_agent(app, db) for app in apps]
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_work(agents, temporal, temporal_namespace, concurrency))


async def _work(agents: "list[Agent]", address: str, namespace: str | None, concurrency: int) -> None:
    import asyncio
    import contextlib
    import gc
    import importlib
    import signal

    from toolrail.internals import host
    from toolrail.temporal.scheduler import Scheduler
    from toolrail.temporal.worker import work

    scheduler = await Scheduler.connect(address, agents, namespace)
    importlib.import_module("anthropic")  # it takes seconds, which the first conversation should not wait
    async with contextlib.AsyncExitStack() as stack:
        for agent in agents:
            await host(await stack.enter_async_context(agent)).open()
        gc.collect()
        gc.freeze()  # later collections skip all that is loaded, and so hold the event loop up less
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        names = ", ".join(agent.name for agent in agents)
        typer.echo(plain(f"Working for {names}, on Temporal at {address}."), err=True)
        await work(scheduler, agents, stop, concurrency)
