"""Holds what tools really return against what their definitions say."""

from toolrail.testing.drift.findings import Finding, find_drift
from toolrail.testing.drift.samples import Sample

__all__ = ["Finding", "Sample", "find_drift"]
