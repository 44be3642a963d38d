import contextlib

import pytest

from tests.server import desk as desks
from tests.server.serving import Site, listening
from toolrail.server import Tokens, create_app


@pytest.fixture
def desk(tmp_path):
    return desks.Desk(tmp_path)


@pytest.fixture
def agent(tmp_path):
    return desks.build(tmp_path)


@pytest.fixture
def tokens(tmp_path):
    return Tokens(tmp_path / "tokens.jsonl")


@pytest.fixture
async def serve(tokens, desk):
    """Serves agents until the test ends. `within` puts the app into another, which has it at `prefix`."""
    made = tokens.add("shop", "application"), tokens.add("rita", "reviewer")
    async with contextlib.AsyncExitStack() as stack:

        async def start(agents, *, within=lambda app: app, prefix="", **options):
            app = create_app(agents, tokens=tokens, **options)
            site = Site(await stack.enter_async_context(listening(within(app))) + prefix, *made)
            site.app = app
            stack.push_async_callback(site.aclose)
            stack.callback(desk.release)
            return site

        yield start


@pytest.fixture
async def site(serve, agent):
    return await serve(agent)
