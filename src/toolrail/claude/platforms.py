"""What differs between the platforms that serve Claude, as told by the SDK client."""

from typing import Any, NamedTuple

from toolrail.errors import SetupError


class Platform(NamedTuple):
    """Where requests go."""

    provider: str = "anthropic"
    """Its name in OpenTelemetry's GenAI conventions."""
    regional: bool = False
    """The client is bound to a region that costs more. On Bedrock the model's id says that."""
    media_bytes: int = 28_000_000
    """How much of a request's largest size images and documents may take."""


def platform_of(client: Any) -> Platform:
    import anthropic

    if isinstance(client, anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicBedrockMantle):
        return Platform("aws.bedrock", media_bytes=16_000_000)
    if isinstance(client, anthropic.AsyncAnthropicVertex):
        return Platform("gcp.vertex_ai", regional=client.region != "global")
    return Platform()


def check_middleware(client: Any) -> None:
    """Refuses the SDK's middleware that would silently do nothing here, as it acts only on beta calls."""
    from anthropic.lib.middleware import BetaAutoResumeMiddleware, BetaRefusalFallbackMiddleware

    instead = {
        BetaRefusalFallbackMiddleware: "Name the models in request={'fallbacks': [{'model': ...}]}.",
        BetaAutoResumeMiddleware: "toolrail continues paused turns and cut calls itself.",
    }
    for kind, advice in instead.items():
        if any(isinstance(middleware, kind) for middleware in getattr(client, "middleware", ())):
            raise SetupError(
                f"toolrail cannot use {kind.__name__}, as no limit could hold its extra requests. "
                f"Remove it from the client. {advice}"
            )
