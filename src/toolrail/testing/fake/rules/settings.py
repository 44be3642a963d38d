"""Rules for a request's own fields, most of which depend on the model."""

from collections.abc import Sequence

from toolrail.testing.fake.models import Model, find_model
from toolrail.testing.fake.rules.fields import MARK, Fields, Types
from toolrail.testing.fake.wire import Json, Refusal

_PROMPT: Types = {"model": str, "messages": list}
_OPTIONS: Types = {
    **MARK,
    "system": str | list,
    "tools": list,
    "tool_choice": dict,
    "thinking": dict,
    "output_config": dict,
    "output_format": dict | None,
    "context_management": dict | None,
    "speed": str | None,
}
_UNEXAMINED = (
    "billing_policy",
    "compaction",
    "container",
    "diagnostics",
    "fallback_credit_token",
    "fallbacks",
    "inference_geo",
    "mcp_servers",
    "metadata",
    "resumption",
    "server_timeout_minutes",
    "service_tier",
    "thread",
)
_COUNT = Fields(_PROMPT, _OPTIONS)
_CREATE = Fields(
    {**_PROMPT, "max_tokens": int},
    {**_OPTIONS, "stream": bool, "stop_sequences": list, **dict.fromkeys(_UNEXAMINED, object)},
)
_CHOICES = {
    "auto": Fields({"type": str}, {"disable_parallel_tool_use": bool}),
    "any": Fields({"type": str}, {"disable_parallel_tool_use": bool}),
    "tool": Fields({"type": str, "name": str}, {"disable_parallel_tool_use": bool}),
    "none": Fields({"type": str}),
}


def check_workspace(named: str | None, reached: Sequence[str]) -> None:
    if named is None:
        if len(reached) > 1:
            raise Refusal("anthropic-workspace-id is required, since this key reaches several workspaces.")
    elif not named.strip() or (reached and named not in reached):
        raise Refusal("anthropic-workspace-id must name a workspace that this key reaches.")


def check_settings(request: Json, counting: bool) -> Model:
    for name in ("temperature", "top_p", "top_k"):
        if name in request:
            raise Refusal(f"{name}: this API version has no sampling parameters")
    (_COUNT if counting else _CREATE).check(request, "")
    model = find_model(request["model"])
    if not 0 <= request.get("max_tokens", 0) <= model.max_output:
        raise Refusal(
            f"max_tokens: {request['max_tokens']} is outside 0 to {model.max_output} for this model"
        )
    effort = request.get("output_config", {}).get("effort")
    if effort is not None and effort not in model.efforts:
        levels = ", ".join(model.efforts) or "none"
        raise Refusal(f"This model does not support effort level {effort!r}. Supported levels: {levels}.")
    if "thinking" in request:
        _check_thinking(request, model, effort)
    if "tool_choice" in request:
        _check_choice(request, model)
    return model


def _check_thinking(request: Json, model: Model, effort: str | None) -> None:
    kind = request["thinking"].get("type")
    if kind not in model.thinking:
        raise Refusal(
            f"thinking.type: {kind!r} is not supported by this model. Use {' or '.join(model.thinking)}."
        )
    if kind == "disabled" and effort in ("xhigh", "max") and model.binds_thinking:
        raise Refusal(f"thinking.type: thinking cannot be disabled at effort {effort!r}")
    budget = request["thinking"].get("budget_tokens")
    if kind != "enabled":
        if budget is not None:
            raise Refusal("thinking.budget_tokens: Extra inputs are not permitted")
    elif not isinstance(budget, int) or not 1024 <= budget < request.get("max_tokens", budget + 1):
        raise Refusal("thinking.budget_tokens: must be at least 1024, and less than max_tokens")


def _check_choice(request: Json, model: Model) -> None:
    choice = request["tool_choice"]
    if choice.get("type") not in _CHOICES:
        raise Refusal(f"tool_choice.type: must be one of {', '.join(_CHOICES)}")
    _CHOICES[choice["type"]].check(choice, "tool_choice")
    if choice["type"] in ("auto", "none"):
        return
    if not model.forcing:
        raise Refusal(f"tool_choice: {choice['type']!r} is not supported by this model. Use auto or none.")
    if request.get("thinking", {}).get("type") == "enabled":
        raise Refusal("Thinking may not be enabled when tool_choice forces tool use.")
    names = [tool.get("name") for tool in request.get("tools", []) if isinstance(tool, dict)]
    if not names:
        raise Refusal("tool_choice: a call can be forced only when there are tools")
    if choice["type"] == "tool" and choice["name"] not in names:
        raise Refusal(f"tool_choice.name: {choice['name']!r} is not among the tools")
