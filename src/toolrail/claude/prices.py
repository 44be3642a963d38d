"""What tokens cost, exactly and at most."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

from toolrail.claude.caching import is_long
from toolrail.claude.profiles import canonical
from toolrail.claude.reply import ModelReply
from toolrail.claude.settings import api_fields, passes_per_model
from toolrail.claude.usage import Usage, passes
from toolrail.errors import SetupError

Dollars = Decimal | float | str

_MILLION = 1_000_000
_WEB_SEARCH = Decimal("0.01")
_FAST = Decimal(2)
_REGIONAL = Decimal("1.1")


@dataclass(frozen=True, init=False)
class Price:
    """Dollars per million tokens. Cache prices that are left out are 0.1, 1.25 and 2 times `input`."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    cache_write_1h: Decimal

    def __init__(
        self,
        input: Dollars,
        output: Dollars,
        cache_read: Dollars | None = None,
        cache_write: Dollars | None = None,
        cache_write_1h: Dollars | None = None,
    ) -> None:
        base = _dollars("input", input)
        rates = {
            "input": base,
            "output": output,
            "cache_read": base / 10 if cache_read is None else cache_read,
            "cache_write": base * 5 / 4 if cache_write is None else cache_write,
            "cache_write_1h": base * 2 if cache_write_1h is None else cache_write_1h,
        }
        for name, rate in rates.items():
            object.__setattr__(self, name, _dollars(name, rate))


def _dollars(name: str, value: object) -> Decimal:
    try:
        amount = Decimal(str(value))
        if amount.is_finite() and amount >= 0:
            return amount
    except InvalidOperation:
        pass
    raise SetupError(f"The {name} price is {value!r}. Give dollars per million tokens, such as 2 or '0.10'.")


# Each price holds for every token of a request whose prompt is longer than its key.
_Tiers = Mapping[int, Price]

# genai-prices lacks the newest models, and takes a second to load.
_NEWEST: dict[str, _Tiers] = {
    "claude-fable-5-2": {0: Price(8, 40, "0.20")},
    "claude-opus-5-6": {0: Price(4, 20, "0.20")},
    "claude-opus-5-5": {0: Price(4, 20, "0.20")},
    "claude-sonnet-5-6": {0: Price(2, 10, "0.10")},
    "claude-sonnet-5-5": {0: Price(2, 10, "0.10")},
    "claude-haiku-5-5": {0: Price("0.10", "0.50"), 100_000: Price("0.50", "2.50")},
}


class Prices:
    """List prices, under the user's own. Nothing is ever fetched."""

    def __init__(self, overrides: Mapping[str, Price | Mapping[str, Any]] | None = None) -> None:
        if not isinstance(overrides, Mapping | None):
            raise SetupError("prices= maps a model to its price: {'my-model': Price(input=2, output=10)}.")
        self._overrides = {model: {0: _price(model, given)} for model, given in (overrides or {}).items()}

    def known(self, model: str) -> bool:
        return bool(self._tiers(model))

    def cost(self, model: str, usage: Usage, *, regional: bool = False) -> Decimal | None:
        """The dollars that one response cost, or None for a model with no price."""
        if not (own := self._tiers(model)):
            return None
        total = usage.web_searches * _WEB_SEARCH
        for part in passes(usage):
            tiers = (part.model and self._tiers(part.model)) or own  # an advisor or a fallback has its own
            price = _reached(tiers, part.tokens.prompt_tokens)[-1]
            premium = self._premium(model, part.speed, part.inference_geo, regional)
            total += _charge(price, part.tokens) * premium
        return total

    def charge(self, model: str, reply: ModelReply, *, regional: bool) -> Decimal | None:
        """What a reply is billed at, or None for a model with no price."""
        return Decimal(0) if reply.is_free else self.cost(model, reply.usage, regional=regional)

    def check_cap(self, model: str, extra: Mapping[str, Any] | None) -> None:
        """Refuses settings under which the most that a request can cost is unknown."""
        fallbacks = api_fields(extra).get("fallbacks") or ()
        if isinstance(fallbacks, str):
            raise SetupError(
                f"A dollar cap cannot hold with fallbacks={fallbacks!r}, as the API does not say which "
                "models that bills. Name them: request={'fallbacks': [{'model': ...}]}."
            )
        for name in [model, *(hop["model"] for hop in fallbacks)]:
            if not self.known(name):
                raise SetupError(
                    f"A dollar cap needs the price of {name!r}. Per million tokens: "
                    f"prices={{{name!r}: Price(input=..., output=...)}}."
                )

    def ceiling(
        self,
        model: str,
        input_tokens: int,
        extra: Mapping[str, Any] | None,
        prefix: Iterable[Mapping[str, Any]] = (),
        *,
        regional: bool = False,
    ) -> tuple[Decimal, Decimal] | None:
        """The most that a prompt of up to `input_tokens` can cost, and the most that one output token can.

        `prefix` is the tools and system blocks, whose cache marks may ask for the dearer one-hour writes.
        """
        fields = api_fields(extra)
        long = is_long(fields) or any(map(is_long, prefix))
        prompt = output = Decimal(0)
        # A model that refuses halfway is billed, and so is each fallback after it.
        for hop in [{"model": model}, *(fields.get("fallbacks") or ())]:
            if not isinstance(hop, Mapping) or not (tiers := self._tiers(hop["model"])):
                return None
            prices = _reached(tiers, input_tokens)
            speed = hop.get("speed") or fields.get("speed")
            premium = self._premium(model, speed, fields.get("inference_geo"), regional)
            prompt += premium * max(
                max(p.input, p.cache_read, p.cache_write, p.cache_write_1h if long else 0) for p in prices
            )
            output += premium * max(p.output for p in prices)
        # With the API's own compaction, one pass writes a summary, and a second reads it and answers.
        count = passes_per_model(extra)
        output = count * output + (count - 1) * prompt
        return count * prompt * input_tokens / _MILLION, output / _MILLION

    def _tiers(self, model: str) -> _Tiers:
        name = canonical(model)
        return self._overrides.get(model) or self._overrides.get(name) or _NEWEST.get(name) or _listed(name)

    def _premium(self, model: str, speed: str | None, geo: str | None, regional: bool) -> Decimal:
        regional = regional or ("anthropic.claude" in model and "global.anthropic" not in model)
        regional = geo == "us" or (regional and model not in self._overrides)
        return (_FAST if speed == "fast" else Decimal(1)) * (_REGIONAL if regional else 1)


def _price(model: str, given: Price | Mapping[str, Any]) -> Price:
    try:
        return given if isinstance(given, Price) else Price(**given)
    except TypeError:
        raise SetupError(
            f"The price of {model!r} needs input and output, and may have cache_read, cache_write "
            "and cache_write_1h, each in dollars per million tokens."
        ) from None


def _reached(tiers: _Tiers, prompt_tokens: int) -> list[Price]:
    return [price for start, price in tiers.items() if start == 0 or prompt_tokens > start]


def _charge(price: Price, tokens: Usage) -> Decimal:
    return (
        tokens.input_tokens * price.input
        + tokens.output_tokens * price.output
        + tokens.cache_read_tokens * price.cache_read
        + (tokens.cache_write_tokens - tokens.cache_write_1h_tokens) * price.cache_write
        + tokens.cache_write_1h_tokens * price.cache_write_1h
    ) / _MILLION


@lru_cache(maxsize=256)
def _listed(model: str) -> _Tiers:
    if not model.startswith("claude"):
        return {}
    from genai_prices.data_snapshot import get_snapshot

    anthropic = next(provider for provider in get_snapshot().providers if provider.id == "anthropic")
    if not (found := anthropic.find_model(model)):
        return {}
    listed = found.get_prices(datetime.now(UTC))
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    steps = [_steps(getattr(listed, f"{name}_mtok", None)) for name in names]
    return {
        start: Price(*(rates[max(s for s in rates if s <= start)] for rates in steps))
        for start in sorted(set().union(*steps))
    }


def _steps(rate: Any) -> dict[int, Any]:
    if hasattr(rate, "tiers"):
        return {0: rate.base} | {tier.start: tier.price for tier in rate.tiers}
    return {0: rate}
