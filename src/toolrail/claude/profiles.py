"""What each model accepts."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

EFFORTS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Profile:
    """What a model can do, and its limits."""

    forcing: bool = False  # a `tool_choice` of "any" or of one tool
    max_output: int = 128_000
    context: int = 1_000_000
    efforts: tuple[str, ...] = EFFORTS
    thinking: tuple[str, ...] = ("adaptive",)  # the accepted values of `thinking.type`
    tool_reference: bool = True

    @property
    def effort(self) -> bool:
        return bool(self.efforts)


_CURRENT = Profile()
_OPTIONAL_THINKING = Profile(forcing=True, thinking=("adaptive", "disabled"))
_V4_6 = Profile(
    forcing=True, efforts=("low", "medium", "high", "max"), thinking=("adaptive", "enabled", "disabled")
)
_V4_5 = Profile(
    forcing=True, max_output=64_000, context=200_000, efforts=(), thinking=("enabled", "disabled")
)
_UNKNOWN = Profile(max_output=64_000, tool_reference=False)

_PROFILES = {
    "claude-fable-5-2": _CURRENT,
    "claude-fable-5-1": _CURRENT,
    "claude-fable-5": Profile(forcing=True),
    "claude-mythos-5-2": _CURRENT,
    "claude-mythos-5-1": _CURRENT,
    "claude-mythos-5": Profile(forcing=True),
    "claude-opus-5-6": _CURRENT,
    "claude-opus-5-5": _CURRENT,
    "claude-opus-5": _OPTIONAL_THINKING,
    "claude-opus-4-8": _OPTIONAL_THINKING,
    "claude-opus-4-7": _OPTIONAL_THINKING,
    "claude-opus-4-6": _V4_6,
    "claude-opus-4-5": replace(_V4_5, efforts=("low", "medium", "high")),
    "claude-sonnet-5-6": _CURRENT,
    "claude-sonnet-5-5": Profile(thinking=("adaptive", "between_tools")),
    "claude-sonnet-5": _OPTIONAL_THINKING,
    "claude-sonnet-4-6": _V4_6,
    "claude-sonnet-4-5": _V4_5,
    "claude-haiku-5-5": _OPTIONAL_THINKING,
    "claude-haiku-4-5": _V4_5,
}

_PLATFORM_ID = re.compile(
    r"(?:.*[./:-])?claude-([a-z0-9.-]+?)(?:-\d{8}|-latest)?(?:-v\d+)?(?::\w+)*(?:@\w+)?(?:\[\w+\])?"
)
_VERSION_FIRST = re.compile(r"^([4-9](?:-\d)?)-([a-z]+)$")


@lru_cache(maxsize=256)
def canonical(model: str) -> str:
    """The id as Anthropic spells it, without its date or what a platform or a gateway puts around it."""
    match = _PLATFORM_ID.fullmatch(model.lower())
    if not match:
        return model
    return "claude-" + _VERSION_FIRST.sub(r"\2-\1", match[1].replace(".", "-"))


def profile(model: str) -> Profile:
    """An unknown id gets the strictest profile, so that a new model works before we have heard of it."""
    return _PROFILES.get(canonical(model), _UNKNOWN)
