import pytest

from toolrail.testing import FakeClaude


@pytest.fixture
async def send():
    """Sends a request through the real SDK to FakeClaude, which raises for what the API would refuse."""
    async with FakeClaude(lambda request: "ok", record=False).client() as client:

        async def create(**fields):
            messages = [{"role": "user", "content": "hi"}]
            reply = await client.messages.create(
                model="claude-sonnet-5-6", max_tokens=99, messages=messages, **fields
            )
            assert reply.stop_reason == "end_turn"

        yield create
