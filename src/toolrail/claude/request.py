"""Puts a request together."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.claude.caching import with_marks
from toolrail.claude.profiles import profile
from toolrail.claude.settings import MIN_THINKING_BUDGET, api_fields
from toolrail.core.vocabulary import Block


def build_request(
    *,
    model: str,
    system: Sequence[Block],
    tools: Sequence[Block],
    messages: Sequence[Block],
    max_tokens: int,
    tool_choice: Mapping[str, Any] | None = None,
    effort: str | None = None,
    output_schema: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None,
    cache: bool = True,
) -> dict[str, Any]:
    """The arguments of the SDK's `messages.create`. They share unmarked blocks with the inputs."""
    accepts = profile(model)
    request = {name: value for name, value in api_fields(extra).items() if value is not None}
    if cache:
        tools, system, messages = with_marks(tools, system, messages, request)
    request.pop("cache_control", None)
    request.update(model=model, max_tokens=min(max_tokens, accepts.max_output), messages=messages)
    if system:
        request["system"] = system
    if tools:
        request["tools"] = tools
        if tool_choice:
            request["tool_choice"] = tool_choice

    config = dict(request.pop("output_config", {}))
    if effort:
        config["effort"] = effort
    if not accepts.effort:
        config.pop("effort", None)
    if output_schema is not None:
        config["format"] = {"type": "json_schema", "schema": output_schema}
    if config:
        request["output_config"] = config

    _fit_thinking(request)
    return request


def _fit_thinking(request: dict[str, Any]) -> None:
    """A spending limit may have cut `max_tokens` to below the thinking budget, which the API refuses."""
    if request.get("thinking", {}).get("budget_tokens", -1) < request["max_tokens"]:
        return
    budget = request["max_tokens"] // 2
    if budget >= MIN_THINKING_BUDGET:
        request["thinking"] = {**request["thinking"], "budget_tokens": budget}
    else:
        del request["thinking"]
