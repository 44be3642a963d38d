"""A scripted Messages API.

It states the API's rules on its own and shares no code with the runtime, so that a mistake in one
shows up as a disagreement with the other.
"""

from toolrail.testing.fake.api import FakeClaude
from toolrail.testing.fake.script import Call, Fault, Reply

__all__ = ["Call", "FakeClaude", "Fault", "Reply"]
