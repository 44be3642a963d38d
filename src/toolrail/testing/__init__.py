"""Test an agent: with a scripted Claude, and on behavioural cases."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolrail.testing.cases import Case
    from toolrail.testing.cases.suite import run_cases
    from toolrail.testing.fake import Call, FakeClaude, Fault, Reply

__all__ = ["Call", "Case", "FakeClaude", "Fault", "Reply", "run_cases"]

# Imported on first use, since pytest loads this package's plugin in every project that has toolrail.
_HOMES = {
    "cases": ("Case",),
    "cases.suite": ("run_cases",),
    "fake": ("Call", "FakeClaude", "Fault", "Reply"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"toolrail.testing.{home}"), name)
        raise AttributeError(f"module 'toolrail.testing' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
