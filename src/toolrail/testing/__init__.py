"""Test an agent with no key and no network."""

from toolrail.testing.fake import Call, FakeClaude, Fault, Reply

__all__ = ["Call", "FakeClaude", "Fault", "Reply"]
