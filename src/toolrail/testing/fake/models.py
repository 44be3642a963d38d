"""What each model accepts."""

import re
from dataclasses import dataclass, replace

from toolrail.testing.fake.wire import Refusal


@dataclass(frozen=True)
class Model:
    """The defaults describe the newest models, which are the strictest."""

    context: int = 1_000_000
    max_output: int = 128_000
    min_cache: int = 512
    thinking: tuple[str, ...] = ("adaptive",)
    efforts: tuple[str, ...] = ("low", "medium", "high", "xhigh", "max")
    forcing: bool = False
    prefill: bool = False
    binds_thinking: bool = True
    tool_changes: bool = True
    standard_keywords_only: bool = True


_NEWEST = Model()
_PREVIOUS = Model(standard_keywords_only=False)
_FORCEABLE = replace(_PREVIOUS, forcing=True, thinking=("adaptive", "disabled"))
_UNBOUND = replace(_FORCEABLE, binds_thinking=False, min_cache=1024)
_V4_6 = replace(
    _UNBOUND,
    thinking=("adaptive", "enabled", "disabled"),
    efforts=("low", "medium", "high", "max"),
    tool_changes=False,
)
_V4_5 = replace(
    _V4_6, context=200_000, max_output=64_000, min_cache=4096, thinking=("enabled", "disabled"), prefill=True
)

MODELS = {
    "claude-opus-5-6": _NEWEST,
    "claude-sonnet-5-6": _NEWEST,
    "claude-fable-5-2": _NEWEST,
    "claude-mythos-5-2": _NEWEST,
    "claude-haiku-5-5": _FORCEABLE,
    "claude-sonnet-5-5": replace(_PREVIOUS, thinking=("adaptive", "between_tools")),
    "claude-opus-5-5": _PREVIOUS,
    "claude-fable-5-1": _PREVIOUS,
    "claude-mythos-5-1": _PREVIOUS,
    "claude-fable-5": _UNBOUND,
    "claude-mythos-5": _UNBOUND,
    "claude-opus-5": _UNBOUND,
    "claude-sonnet-5": replace(_UNBOUND, tool_changes=False),
    "claude-opus-4-8": _UNBOUND,
    "claude-opus-4-7": replace(_UNBOUND, tool_changes=False),
    "claude-opus-4-6": _V4_6,
    "claude-sonnet-4-6": _V4_6,
    "claude-opus-4-5": replace(_V4_5, efforts=("low", "medium", "high")),
    "claude-haiku-4-5": replace(_V4_5, efforts=()),
}

# Bedrock, Vertex and gateways wrap the same names, and a snapshot adds its date.
_DECORATION = re.compile(r"^(\w+\.)?anthropic[./]|[-@]\d{8}|-v\d+(:\d+)?$")


def find_model(name: str) -> Model:
    if model := MODELS.get(_DECORATION.sub("", name).replace(".", "-")):
        return model
    raise Refusal(f"model: {name}", 404)
