"""OpenTelemetry spans, by the GenAI conventions. They hold no content unless the environment asks."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from toolrail.claude import ModelReply
from toolrail.core.events import CallFinished, Requested
from toolrail.core.state import Call

_tracer = trace.get_tracer("toolrail")


@contextlib.contextmanager
def _span(operation: str, subject: str, kind: SpanKind, attributes: dict[str, Any]) -> Iterator[Span]:
    """An exception leaves only its type, as its text may hold anything."""
    with _tracer.start_as_current_span(
        f"{operation} {subject}".strip(),
        kind=kind,
        attributes={"gen_ai.operation.name": operation, **attributes},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except BaseException as error:
            _fail(span, type(error).__name__)
            raise


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def run_span(agent: str, conversation: str, provider: str) -> contextlib.AbstractContextManager[Span]:
    attributes = {
        "gen_ai.provider.name": provider,
        "gen_ai.agent.name": agent,
        "gen_ai.conversation.id": conversation,
    }
    return _span("invoke_agent", agent, SpanKind.INTERNAL, attributes)


def request_span(
    request: Requested, conversation: str, provider: str
) -> contextlib.AbstractContextManager[Span]:
    attributes = {
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": request.model,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.stream": True,
        "toolrail.purpose": request.purpose,
        "gen_ai.conversation.id": conversation,
    }
    return _span("chat", request.model, SpanKind.CLIENT, attributes)


def call_span(call: Call) -> contextlib.AbstractContextManager[Span]:
    attributes = {
        "gen_ai.tool.name": call.shown_name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }
    return _span("execute_tool", call.shown_name, SpanKind.INTERNAL, attributes)


def note_reply(span: Span, reply: ModelReply) -> None:
    if span.is_recording():
        span.set_attributes(
            {
                "gen_ai.response.id": reply.id,
                "gen_ai.response.model": reply.model,
                "gen_ai.response.finish_reasons": [reply.stop_reason],
                "gen_ai.usage.input_tokens": reply.usage.prompt_tokens,
                "gen_ai.usage.output_tokens": reply.usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
                "gen_ai.usage.cache_write.input_tokens": reply.usage.cache_write_tokens,
            }
        )


def note_call(span: Span, call: Call, finished: CallFinished) -> None:
    if not span.is_recording():
        return
    span.set_attributes({"toolrail.outcome": finished.outcome, "toolrail.attempts": finished.attempts})
    if finished.is_error:
        _fail(span, finished.outcome)
    if os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() in (
        "true",
        "span_only",
    ):
        arguments = call.arguments if finished.arguments is None else finished.arguments
        span.set_attribute("gen_ai.tool.call.arguments", json.dumps(arguments))
        span.set_attribute("gen_ai.tool.call.result", finished.text)
