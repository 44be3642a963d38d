"""Real conversations as test fixtures, and their replay against today's agent."""

from toolrail.testing.recordings.differences import Difference
from toolrail.testing.recordings.files import load_recording
from toolrail.testing.recordings.replaying import replay

__all__ = ["Difference", "load_recording", "replay"]
