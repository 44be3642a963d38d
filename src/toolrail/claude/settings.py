"""Settings that the API would refuse are refused when the agent is made."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.claude.caching import check_marks
from toolrail.claude.profiles import EFFORTS, profile
from toolrail.errors import SetupError

MIN_THINKING_BUDGET = 1024

_SAMPLING = "The API refuses it on every model; steer with the system prompt or effort=."
_HISTORY = "toolrail keeps the whole conversation in its journal."
_REFUSED = {
    "model": "Use Agent(model=...).",
    "system": "Use Agent(system=...).",
    "tools": "Use Agent(tools=...).",
    "max_tokens": "Use Agent(max_tokens=...).",
    "messages": "Pass the message, and any history=, to run().",
    "tool_choice": "Use run(tool_choice=...).",
    "output_format": "Use run(output=...).",
    "stream": "Every request is streamed; use agent.stream() to see the events.",
    "timeout": "Set it on an SDK client, and pass that as Agent(client=...).",
    "thread": _HISTORY,
    "compaction": _HISTORY,
    "temperature": _SAMPLING,
    "top_p": _SAMPLING,
    "top_k": _SAMPLING,
}


def api_fields(extra: Mapping[str, Any] | None) -> dict[str, Any]:
    """The user's `request=`, with the SDK's `extra_body` merged in."""
    fields = dict(extra or {})
    body = fields.pop("extra_body", None) or {}
    return {**fields, **body}


def can_force(model: str, extra: Mapping[str, Any] | None) -> bool:
    thinking = api_fields(extra).get("thinking") or {}
    return profile(model).forcing and thinking.get("type") != "enabled"


def passes_per_model(extra: Mapping[str, Any] | None) -> int:
    """How often one request can be billed for its prompt: twice with the API's own compaction."""
    match api_fields(extra).get("context_management"):
        case {"edits": [*edits]} if any("compact_" in str(edit) for edit in edits):
            return 2
    return 1


def most_passes(extra: Mapping[str, Any] | None) -> int:
    """How often one request can be billed for its prompt, by its own model and by each fallback."""
    return passes_per_model(extra) * (1 + _hops(api_fields(extra).get("fallbacks") or ()))


def _hops(fallbacks: str | Sequence[object]) -> int:
    return 1 if isinstance(fallbacks, str) else len(fallbacks)


def with_container(extra: Mapping[str, Any] | None, container: str | None) -> dict[str, Any]:
    """The request's fields with the conversation's container, unless the caller names another."""
    fields = api_fields(extra)
    given = fields.get("container") or container
    if isinstance(given, Mapping) and container:
        given = {**given, "id": given.get("id") or container}
    return {**fields, "container": given}


def check_settings(
    model: str,
    *,
    system: str | Sequence[Mapping[str, Any]] | None,
    effort: str | None,
    max_tokens: int,
    extra: Mapping[str, Any] | None,
    tools: Sequence[Mapping[str, Any]] = (),
) -> None:
    if not isinstance(model, str) or not model.strip():
        raise SetupError(f"model is {model!r}. Name one, such as 'claude-sonnet-5-6'.")
    if type(max_tokens) is not int or max_tokens < 1:
        raise SetupError(f"max_tokens is {max_tokens!r}. Give a whole number above 0.")
    _check_shape(extra)
    fields = api_fields(extra)
    _check_ownership(fields)
    if effort is None:
        effort = (fields.get("output_config") or {}).get("effort")
    _check_effort(model, effort)
    if fields.get("thinking") is not None:
        _check_thinking(model, fields["thinking"], effort, max_tokens)
    check_marks([*tools, *_system_blocks(system), fields])


def _check_shape(extra: Mapping[str, Any] | None) -> None:
    if not isinstance(extra, Mapping | None) or not isinstance(
        (extra or {}).get("extra_body") or {}, Mapping
    ):
        raise SetupError("request= and its extra_body are dicts of API fields, such as {'speed': 'fast'}.")
    fields = api_fields(extra)
    for name in ("thinking", "output_config", "extra_headers", "extra_query"):
        if not isinstance(fields.get(name), Mapping | None):
            raise SetupError(f"request[{name!r}] is a {type(fields[name]).__name__}. Give a dict.")
    betas = fields.get("betas") or []
    if not isinstance(betas, list | tuple) or not all(isinstance(beta, str) for beta in betas):
        raise SetupError(f"request['betas'] is {betas!r}. Give a list of names.")
    try:
        json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise SetupError(f"request= can hold only plain JSON values: {error}.") from None


def _check_ownership(fields: Mapping[str, Any]) -> None:
    for name, advice in _REFUSED.items():
        if name in fields:
            raise SetupError(f"request= cannot set {name!r}. {advice}")
    if "format" in (fields.get("output_config") or {}):
        raise SetupError("request= cannot set 'output_config.format'. Use run(output=...).")
    fallbacks = fields.get("fallbacks") or ()
    for hop in () if isinstance(fallbacks, str) else fallbacks:
        if not isinstance(hop, Mapping) or "model" not in hop or "max_tokens" in hop:
            raise SetupError("Each of request['fallbacks'] needs a model, and cannot set its own max_tokens.")


def _check_effort(model: str, effort: str | None) -> None:
    allowed = profile(model).efforts or EFFORTS  # a model without effort is simply not sent it
    if effort is not None and effort not in allowed:
        raise SetupError(f"{model} has no effort {effort!r}. Use one of: {', '.join(allowed)}.")


def _check_thinking(model: str, thinking: Mapping[str, Any], effort: str | None, max_tokens: int) -> None:
    accepts, kind = profile(model), thinking.get("type")
    if kind not in accepts.thinking:
        raise SetupError(
            f"{model} refuses thinking of type {kind!r}. Use {' or '.join(map(repr, accepts.thinking))}"
            + (", and set its depth with effort=." if accepts.effort else ".")
        )
    if kind == "disabled" and effort in ("xhigh", "max") and "haiku-5-5" in model:
        raise SetupError(f"{model} must think at effort {effort!r}. Lower the effort, or leave thinking on.")
    budget = thinking.get("budget_tokens")
    if kind != "enabled" and budget is not None:
        raise SetupError(f"Thinking of type {kind!r} takes no budget_tokens. Remove it.")
    if kind == "enabled" and not (type(budget) is int and MIN_THINKING_BUDGET <= budget < max_tokens):
        raise SetupError(
            f"thinking.budget_tokens is {budget!r}. "
            f"It must be at least {MIN_THINKING_BUDGET}, and below max_tokens ({max_tokens})."
        )


def _system_blocks(system: str | Sequence[Mapping[str, Any]] | None) -> Sequence[Mapping[str, Any]]:
    if system is None or isinstance(system, str):
        return ()
    blocks: Sequence[Mapping[str, Any]] = system
    if not isinstance(blocks, list | tuple) or not all(map(_is_text, blocks)):
        raise SetupError("system= is a string, or a list of non-empty blocks: {'type': 'text', 'text': ...}.")
    return blocks


def _is_text(block: object) -> bool:
    match block:
        case {"type": "text", "text": str(text)}:
            return bool(text.strip())
    return False
