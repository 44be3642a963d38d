"""Real conversations as test fixtures, and their replay against today's agent."""

from toolrail.testing.recordings.differences import Difference
from toolrail.testing.recordings.files import load_recording
from toolrail.testing.recordings.format import Recording
from toolrail.testing.recordings.session import replay

__all__ = ["Difference", "Recording", "load_recording", "replay"]
