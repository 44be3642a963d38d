"""Behavioural cases: their format and files. Running and reporting are in the modules beside these."""

from toolrail.testing.cases.files import dump_cases, load_cases
from toolrail.testing.cases.model import Case

__all__ = ["Case", "dump_cases", "load_cases"]
