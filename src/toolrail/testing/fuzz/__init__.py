"""Sends odd arguments to an agent's tools, and odd messages to its model."""

from toolrail.testing.fuzz.run import fuzz

__all__ = ["fuzz"]
