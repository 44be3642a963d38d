import pytest

from toolrail import tool


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(effect="write")
    def refund(euros: int) -> str:
        """Refunds."""
        paid.append(euros)
        return "paid"

    return refund
