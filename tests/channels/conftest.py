import pytest

from tests.channels.receivers import Inbox
from toolrail.core.backoff import Backoff
from toolrail.runtime import deliveries


@pytest.fixture
def inbox():
    return Inbox()


@pytest.fixture
def no_retries(monkeypatch):
    """Nothing is tried again within a test, unless the test asks for it."""
    monkeypatch.setattr(deliveries, "BACKOFF", Backoff((1000,)))


@pytest.fixture
def quick_deliveries(monkeypatch):
    monkeypatch.setattr(deliveries, "BACKOFF", Backoff.doubling(0.001, 0.01))
