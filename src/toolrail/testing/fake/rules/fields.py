"""Which fields an object may have, and of what type."""

from dataclasses import dataclass, field
from types import UnionType
from typing import Any

from toolrail.testing.fake.wire import Refusal

Types = dict[str, type | UnionType]


@dataclass(frozen=True)
class Fields:
    required: Types
    optional: Types = field(default_factory=dict)
    closed: bool = True

    def check(self, value: Any, path: str) -> None:
        if not isinstance(value, dict):
            raise Refusal(f"{path}: Input should be an object")
        at = f"{path}." if path else ""
        for name in self.required:
            if name not in value:
                raise Refusal(f"{at}{name}: Field required")
        for name, item in value.items():
            expected = self.required.get(name) or self.optional.get(name)
            if expected is None:
                if self.closed:
                    raise Refusal(f"{at}{name}: Extra inputs are not permitted")
            elif not isinstance(item, expected) or (expected is int and isinstance(item, bool)):
                raise Refusal(f"{at}{name}: Input should be {getattr(expected, '__name__', expected)}")


TYPED = Fields({"type": str}, closed=False)
MARK: Types = {"cache_control": dict | None}
