"""Keeps personal data from the model: detection, reversible placeholders and the filter on the way out."""

from toolrail.privacy.marks import Personal
from toolrail.privacy.redactor import Redactor
from toolrail.privacy.spans import Span

__all__ = ["Personal", "Redactor", "Span"]
