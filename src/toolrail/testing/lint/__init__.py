"""Finds what makes Claude misuse an agent's tools, without a request to the model."""

from toolrail.testing.lint.run import lint

__all__ = ["lint"]
