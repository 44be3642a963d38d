import pytest

from tests.cli.conftest import toolrail  # noqa: F401
from tests.ledger.shop import Shop
from tests.server.conftest import desk, serve, tokens  # noqa: F401


@pytest.fixture
async def shop(sqlite_db):
    async with Shop(sqlite_db) as shop:
        yield shop


@pytest.fixture
async def any_shop(db):
    """On both databases."""
    async with Shop(db) as shop:
        yield shop
