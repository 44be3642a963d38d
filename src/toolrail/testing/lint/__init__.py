"""Finds what makes Claude misuse an agent's tools, without a request to the model."""

from toolrail.testing.lint.findings import Finding
from toolrail.testing.lint.run import LintReport, lint

__all__ = ["Finding", "LintReport", "lint"]
