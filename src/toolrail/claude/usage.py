"""Token counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple


@dataclass(frozen=True)
class Usage:
    """What one or more requests used. `input_tokens` leaves out the tokens read from or written to cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0  # a part of `cache_write_tokens`
    web_searches: int = 0

    # How one response is billed. Not a field, as it is neither stored nor compared, and a sum has none.
    _passes: ClassVar[tuple["Pass", ...]] = ()

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.web_searches + other.web_searches,
        )


class Pass(NamedTuple):
    """One pass of a model over a prompt, which is the unit that has a price."""

    tokens: Usage
    model: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    kind: str | None = None
    """Its type among the response's `iterations`, if there are any."""


def usage_from_api(usage: Mapping[str, Any]) -> Usage:
    # Compaction and advisors are counted only in `iterations`, which also repeat the top-level counts.
    passes = tuple(
        Pass(
            _tokens(part),
            part.get("model"),
            usage.get("speed"),
            usage.get("inference_geo"),
            part.get("type"),
        )
        for part in usage.get("iterations") or [usage]
    )
    searches = int((usage.get("server_tool_use") or {}).get("web_search_requests") or 0)
    total = sum((part.tokens for part in passes), Usage(web_searches=searches))
    object.__setattr__(total, "_passes", passes)
    return total


def passes(usage: Usage) -> tuple[Pass, ...]:
    return usage._passes or (Pass(replace(usage, web_searches=0)),)


def _tokens(usage: Mapping[str, Any]) -> Usage:
    by_ttl = usage.get("cache_creation") or {}
    short = int(by_ttl.get("ephemeral_5m_input_tokens") or 0)
    long = int(by_ttl.get("ephemeral_1h_input_tokens") or 0)
    return Usage(
        input_tokens=int(usage.get("input_tokens") or 0),
        output_tokens=int(usage.get("output_tokens") or 0),
        cache_read_tokens=int(usage.get("cache_read_input_tokens") or 0),
        cache_write_tokens=max(int(usage.get("cache_creation_input_tokens") or 0), short + long),
        cache_write_1h_tokens=long,
    )
