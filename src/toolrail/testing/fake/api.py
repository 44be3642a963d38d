"""FakeClaude: checks a request, takes the script's next step, and answers with it."""

import asyncio
import inspect
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from toolrail.testing.fake.cache import Cache, breakpoints, input_usage
from toolrail.testing.fake.models import find_model
from toolrail.testing.fake.prompt import Piece, blocks_of, estimate, read_prompt
from toolrail.testing.fake.replies import Draft, draft, events, new_id
from toolrail.testing.fake.rules.conversation import check_conversation
from toolrail.testing.fake.rules.media import check_media
from toolrail.testing.fake.rules.settings import check_settings, check_workspace
from toolrail.testing.fake.rules.tools import check_references, check_tools
from toolrail.testing.fake.script import Fault, Reply, Step
from toolrail.testing.fake.thinking import Prefix, check_thinking
from toolrail.testing.fake.wire import (
    ERROR_TYPES,
    MAX_BODY_BYTES,
    Json,
    Refusal,
    Response,
    error_body,
    event_response,
    json_response,
)

if TYPE_CHECKING:
    import anthropic
from toolrail.core import summaries

log = logging.getLogger(__name__)

_SAYS_NOTHING = "The user and the assistant talked."


@dataclass
class _Accepted:
    request: Json
    tokens: int
    prompt: list[Piece] | None = None  # None where the checks are off
    known_prefix: Prefix | None = None

    def prefix(self) -> Prefix:
        return self.known_prefix or Prefix(self.prompt or read_prompt(self.request))


class FakeClaude:
    """A scripted Messages API that refuses what the real one refuses.

    Args:
        script: Steps, used one per accepted request, or a function that gives the step for each request.
        thinking: Begin every reply with a signed, empty thinking block, as current models do.
        deferred_loading: If false, refuse `defer_loading` and `tool_reference`, as some servers do.
        record: If false, leave `requests`, `refused` and `usages` empty, so that memory stays flat.
        check: If false, skip the rules and the cache simulation, for load tests.
        summary: The step that answers each of a compaction's requests for a summary. Without it, a function
            is asked for those too, and a list of steps is spared them.
        refuses: Words that make it stop with `refusal` whenever a request's messages hold one.
        context: A context window smaller than the model's, in tokens.
        count_tokens: If false, answer `count_tokens` with a 404, as many gateways do.
        workspaces: The ids that the key reaches. With several, each request must name one.
    """

    def __init__(
        self,
        script: Sequence[Step] | Callable[[Json], Step | Awaitable[Step]],
        *,
        thinking: bool = False,
        deferred_loading: bool = True,
        record: bool = True,
        check: bool = True,
        summary: Step | None = None,
        refuses: Sequence[str] = (),
        context: int | None = None,
        count_tokens: bool = True,
        workspaces: Sequence[str] = (),
    ) -> None:
        if isinstance(script, str | dict | Reply | Fault) or not (
            callable(script) or hasattr(script, "__iter__")
        ):
            raise TypeError(f"A script is a list of steps or a function. Write FakeClaude([{script!r}]).")
        self.requests: list[Json] = []
        self.refused: list[tuple[Json, str]] = []
        self.usages: list[Json] = []
        self.counted: list[Json] = []
        self.gone: set[str] = set()
        """URLs that no longer download, and the ids of files that have expired."""
        self._summary = summary if summary is not None or callable(script) else _SAYS_NOTHING
        self._refuses = [refuses] if isinstance(refuses, str) else refuses
        self._context = context
        self._count_tokens = count_tokens
        self._workspaces = [workspaces] if isinstance(workspaces, str) else workspaces
        self._script = script if callable(script) else deque(script)
        self._thinking = thinking
        self._deferred_loading = deferred_loading
        self._record = record
        self._check = check
        self._cache = Cache()
        self._paused: list[Json] = []

    def client(self, **options: Any) -> "anthropic.AsyncAnthropic":
        """The real SDK's client, connected in process. `options` go to its constructor."""
        import anthropic
        import httpx2

        from toolrail.testing.fake.transport import Transport

        http = httpx2.AsyncClient(transport=Transport(self._handle))
        settings: Json = {"api_key": "fake", "base_url": "http://127.0.0.1:9", **options}
        return anthropic.AsyncAnthropic(http_client=http, **settings)

    def serve(self, port: int = 0) -> AbstractContextManager[str]:
        """Listens on a loopback port, by default a free one, and gives the base URL."""
        from toolrail.testing.fake.loopback import listen

        return listen(self._handle, port)

    async def _handle(self, path: str, headers: Mapping[str, str], body: bytes) -> Response | None:
        request: Json = {}
        try:
            request = _parse(path, body)
            check_workspace(headers.get("anthropic-workspace-id"), self._workspaces)
            counting = path.endswith("/count_tokens")
            if counting and self._record:
                self.counted.append(request)
            if counting and not self._count_tokens:
                return json_response(error_body("not_found_error"), 404)
            accepted = (
                self._accept(request, counting) if self._check else _Accepted(request, estimate(len(body)))
            )
            response = (
                json_response({"input_tokens": accepted.tokens}) if counting else await self._play(accepted)
            )
        except Refusal as refusal:
            response = self._refuse(request, refusal)
        except Exception as error:
            # Raised through the SDK, a script's failed assertion would be retried as a connection error.
            log.exception("FakeClaude could not answer")
            response = self._refuse(request, Refusal(f"FakeClaude could not answer: {error!r}"))
        if response:
            response.headers.setdefault("request-id", new_id("req"))
        return response

    def _accept(self, request: Json, counting: bool) -> _Accepted:
        model = check_settings(request, counting)
        check_tools(request, model, counting=counting)
        check_conversation(request, model, self._paused)
        prompt = read_prompt(request)
        check_references(request, prompt, self._deferred_loading)
        breakpoints(request, prompt)
        check_media(prompt, model, self.gone, counting=counting)
        tokens, context = sum(piece.tokens for piece in prompt), self._context or model.context
        if tokens > context and not counting:
            raise Refusal(f"prompt is too long: {tokens} tokens > {context} maximum")
        return _Accepted(request, tokens, prompt, check_thinking(request, model, prompt))

    def _refuse(self, request: Json, refusal: Refusal) -> Response:
        if self._record:
            self.refused.append((request, str(refusal)))
        body = error_body(ERROR_TYPES[refusal.status], str(refusal), refusal.details)
        return json_response(body, refusal.status, {"x-should-retry": "false"})

    async def _play(self, accepted: _Accepted) -> Response | None:
        request = accepted.request
        step = await _resolve(self._next_step(request), request)
        if isinstance(step, Reply):
            reply = await self._draft(step, accepted)
            self._report(reply.message["usage"])
            return event_response(events(reply)) if request.get("stream") else json_response(reply.message)
        if step.kind == "status" or (step.kind == "stream_error" and not request.get("stream")):
            return json_response(step.body, step.http_status, step.headers)
        if step.step is None:
            return None
        broken = await _resolve(step.step, request)
        if isinstance(broken, Fault):
            raise TypeError(f"Fault.{step.kind} breaks a reply, not another Fault")
        return await self._break(step, await self._draft(broken, accepted), request)

    async def _break(self, fault: Fault, reply: Draft, request: Json) -> Response:
        if not request.get("stream"):
            if fault.kind == "stall":
                await asyncio.Event().wait()
            self._report(reply.message["usage"])
            whole = json_response({**reply.message, "stop_reason": None})
            return whole if fault.kind == "cut" else replace(whole, chunks=[b"{"], ending="disconnect")
        sent = events(reply, fault.after)
        self._report(sent[0]["message"]["usage"])
        match fault.kind:
            case "stream_error":
                return event_response([*sent, fault.body])
            case "disconnect" | "stall":
                return event_response(sent, fault.kind)
        return event_response(sent)

    def _next_step(self, request: Json) -> Step:
        step: Step
        if any(word in json.dumps(request["messages"], ensure_ascii=False) for word in self._refuses):
            step = Reply([], "refusal", stop_details={"type": "refusal", "category": "general_harms"})
        elif self._summary is not None and _asks_for_a_summary(request):
            step = self._summary
        elif callable(self._script):
            step = self._script
        elif self._script:
            step = self._script.popleft()
        else:
            raise Refusal("FakeClaude's script has no step left for this request. Add one.")
        if self._record:
            self.requests.append(request)
        return step

    async def _draft(self, reply: Reply, accepted: _Accepted) -> Draft:
        if reply.delay:
            await asyncio.sleep(reply.delay)
        is_silent_refusal = reply.stop_reason == "refusal" and not reply.content
        if self._thinking and reply.thinking is None and not is_silent_refusal:
            reply = replace(reply, thinking="")
        request = accepted.request
        if accepted.prompt is None:
            usage = input_usage(accepted.tokens)
        else:
            usage = self._cache.use(request, find_model(request["model"]), accepted.prompt)
        drafted = draft(reply, request, usage, accepted.prefix)
        if reply.stop_reason == "pause_turn" and self._check:
            self._paused += drafted.message["content"][-1:]
        return drafted

    def _report(self, usage: Json) -> None:
        if self._record:
            self.usages.append(usage)


def _asks_for_a_summary(request: Json) -> bool:
    return any(block["text"].startswith(summaries.TASK) for block in blocks_of(request.get("system")))


def _parse(path: str, body: bytes) -> Json:
    if path not in ("/v1/messages", "/v1/messages/count_tokens"):
        raise Refusal(f"FakeClaude serves /v1/messages and /v1/messages/count_tokens, not {path}", 404)
    if len(body) > MAX_BODY_BYTES:
        raise Refusal("The request is larger than 32 MB", 413)
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The request body is not valid JSON: {error}") from None
    if not isinstance(request, dict):
        raise Refusal("The request body must be a JSON object")
    return request


async def _resolve(step: Step, request: Json) -> Reply | Fault:
    while callable(step):
        given = step(request)
        step = await given if inspect.isawaitable(given) else given
    return step if isinstance(step, Reply | Fault) else Reply(step)
