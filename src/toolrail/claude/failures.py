"""Turns what the SDK raises into a plain sentence, and the facts that a retry loop needs.

This is the one place that decides whether a failure is the fault of what was said. It is only where the API
points at that: by a path, a code or a wording that we know. Whatever else it answers may pass, such as a 400
for a disabled account, so the run pauses and nothing leaves the conversation.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from toolrail.claude.stream import Reader
from toolrail.claude.usage import Usage
from toolrail.core.vocabulary import Cause
from toolrail.errors import ModelError, SetupError, ToolrailError

if TYPE_CHECKING:
    from anthropic import APIConnectionError, APIStatusError


class RequestFailed(ModelError):
    """One attempt at a request failed."""

    def __init__(
        self,
        message: str,
        cause: Cause = "server",
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        lost: bool = False,
        refused: bool = False,
        stale_thinking: bool = False,
        paths: Sequence[str] = (),
        code: str = "",
        status: int | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message, cause=cause)
        self.retryable = retryable
        self.retry_after = retry_after
        self.lost = lost  # it may have been billed
        self.used: Usage | None = None  # about what was billed, if the API itself ended the reply
        self.refused = refused  # sending this very request again does not help
        self.stale_thinking = stale_thinking  # refused, but it may pass without its thinking blocks
        self.paths = paths  # the blocks that the API names, such as "messages.0.content.1"
        self.code = code
        self.status = status
        self.request_id = request_id

    @property
    def blames_input(self) -> bool:
        """Whether the API points at something in the messages. Only then may any of them give way."""
        return self.cause in _ABOUT_INPUT


_ABOUT_INPUT: tuple[Cause, ...] = ("content", "media", "too_long")

# An error inside a stream arrives under HTTP 200. Kinds that are not listed count as the server's fault.
_STREAM_STATUS = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "throttlingException": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class _Explanation(NamedTuple):
    """A failure as a word for programs, and as a fact and a next step for people."""

    cause: Cause
    fact: str
    advice: str


_BY_STATUS = {
    401: _Explanation(
        "authentication",
        "The API key was not accepted",
        "Check ANTHROPIC_API_KEY, or your client's credentials.",
    ),
    403: _Explanation(
        "permission",
        "This API key may not make this request",
        "Check its workspace and its access to {model!r}.",
    ),
    404: _Explanation(
        "model_not_found",
        "The model {model!r} was not found",
        "Check its name, and ANTHROPIC_BASE_URL if that is set.",
    ),
    413: _Explanation(
        "too_long", "The request is too large for the API", "Send fewer or smaller images and documents."
    ),
    429: _Explanation("rate_limit", "The API's rate limit was reached", "Wait a while, or run less at once."),
    529: _Explanation("overloaded", "Claude is overloaded", "That usually passes in a moment."),
}
_OTHER = _Explanation("server", "The API failed with status {status}", "If that lasts, check the base URL.")
_CONTENT = _Explanation(
    "content", "The API refused the request", "Change what it names, as the same request will fail again."
)
_UNRECOGNISED = _Explanation(
    "unrecognised", "The API refused the request", "Mend what it names, and resume the conversation."
)
_WORKSPACE = _Explanation(
    "authentication",
    "The API needs to know this key's workspace",
    "Set ANTHROPIC_WORKSPACE_ID to its id, which the Claude Console shows under Workspaces.",
)
_NO_FUNDS = _Explanation(
    "billing", "The account is out of credit or at its spend limit", "Check billing in the Claude Console."
)
_ACCOUNT = _Explanation(
    "permission", "The account's settings do not allow this request", "Ask the account's administrator."
)
_TOO_LONG = _Explanation(
    "too_long", "The prompt is too long for {model}", "Shorten the message, or start a new conversation."
)
_MEDIA = _Explanation(
    "media", "The API cannot read an image, a document or a file", "Send it again, or in another form."
)
_SETTINGS = _Explanation(
    "settings", "The API refused the agent's settings", "Change what it names, and resume the conversation."
)

_PATH = re.compile(r"messages\.\d+(?:\.content\.\d+(?:(?:\.tool_result)?\.content\.\d+)?)?")
_MEDIA_CODES = re.compile(r"^(media|image|document|file)_|_media_urls_|_url_fetch_")
_MEDIA_WORDS = re.compile(r"\b(images?|pdf|documents?|files?)\b|\bfile_", re.IGNORECASE)
_UNREADABLE_WORDS = re.compile(
    r"(could not|unable to|failed to) (process|download|decode) (the )?(image|pdf|document|file)"
    r"|image (exceeds|dimensions|does not match)|pdf (specified|pages)|too (much media|many images)",
    re.IGNORECASE,
)
_FIELD = re.compile(r"^(?!messages\b)[a-z_]+(\.[\w-]+)*: |\bbetas?\b")  # of the request, not of a message
_SETTINGS_WORDS = re.compile(
    r"\b(headers?|effort|schemas?|strict tools|tool_choice|max_tokens|budget_tokens|output_config"
    r"|service_tier|speed|fallbacks?|container|skills?|mcp|temperature|parameters?)\b"
    r"|(not |un)support|Extra inputs",
    re.IGNORECASE,
)
_FUNDS_WORDS = re.compile(r"credit balance|usage limits?\b|spend(ing)?[ _]limit|billing_", re.IGNORECASE)
_TOO_LONG_WORDS = re.compile(
    r"(prompt|input) is too long|exceeds? (the available |the )?context"
    r"|maximum context length|too many total text bytes",
    re.IGNORECASE,
)
_STALE_WORDS = re.compile(
    r"bound to a different conversation|invalid `?(signature|data)`? in `?\w*thinking"
    r"|thinking`? blocks in the latest assistant message cannot be modified",
    re.IGNORECASE,
)


def broken(cause: str, request_id: str | None) -> RequestFailed:
    message = f"Claude's reply {cause}. That usually passes."
    return RequestFailed(message, "connection", retryable=True, lost=True, request_id=request_id)


def before_reply(error: Exception, model: str) -> ToolrailError:
    """Explains an exception that came in place of a stream."""
    import anthropic

    if isinstance(error, anthropic.APIStatusError):
        return _rejected(error, model, error.status_code, lost=False)
    if isinstance(error, anthropic.APIConnectionError):
        return _unanswered(error)
    if isinstance(error, TypeError) and "authentication method" in str(error):
        return SetupError(
            "No API key was found. Set ANTHROPIC_API_KEY, or pass an SDK client as Agent(client=...)."
        )
    # Cloud credentials and middleware raise their own kinds.
    return RequestFailed(
        f"The request could not be sent ({type(error).__name__}: {_brief(error)}). Check the client.",
        "connection",
        retryable=isinstance(error, anthropic.RetryableError),
    )


def during_reply(error: Exception, model: str, request_id: str | None, reader: Reader) -> RequestFailed:
    """Explains an exception that came while a stream was read.

    After an error event the API has stopped writing. After a broken connection it may have gone on.
    """
    import anthropic

    if isinstance(error, anthropic.APIStatusError):
        failure = _rejected(error, model, _STREAM_STATUS.get(str(error.type), 500), lost=reader.started)
        failure.used = reader.used_so_far()
        return failure
    if isinstance(error, anthropic.APIConnectionError):
        return broken("was cut off by a lost connection", request_id)
    return broken("could not be read", request_id)


def _rejected(error: "APIStatusError", model: str, status: int, *, lost: bool) -> RequestFailed:
    body = error.body if isinstance(error.body, dict) else {}
    said = str(error.api_message or body.get("message") or "")  # Bedrock has it at the top
    code, headers = error.error_code or "", error.response.headers
    retryable = status in (408, 409, 429) or status >= 500
    if error.status_code >= 400:
        retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    stale = status == 400 and bool(_STALE_WORDS.search(said))
    paths = getattr(error.details, "paths", None) or _PATH.findall(said)[:1]
    cause, fact, advice = _explain(status, code, said, has_path=bool(paths))
    quoted = f" ({_brief(said)})" if said else ""
    return RequestFailed(
        f"{fact.format(model=model, status=status)}{quoted}. {advice.format(model=model)}",
        cause,
        retryable=retryable and cause != "billing",
        retry_after=_retry_after(headers),
        lost=lost,
        refused=cause in (*_ABOUT_INPUT, "settings", "unrecognised"),
        stale_thinking=stale,
        paths=paths,
        code=code,
        status=status,
        request_id=error.request_id or body.get("request_id"),
    )


def _explain(status: int, code: str, said: str, *, has_path: bool) -> _Explanation:
    # A complaint about content may quote any words of the user's, so those count only without a path.
    words = "" if has_path or re.match(r"(tools|system)\.", said) else said
    if status == 402 or _FUNDS_WORDS.search(code) or (status == 400 and _FUNDS_WORDS.search(words)):
        return _NO_FUNDS
    if 400 <= status <= 404 and "anthropic-workspace-id" in words:
        return _WORKSPACE
    if status in (400, 404) and _MEDIA_CODES.search(code):
        return _MEDIA
    if status == 404 and "container" in said.lower():
        return _SETTINGS
    if status == 404 and re.search(r"\bfile", said, re.IGNORECASE):
        return _MEDIA
    if status not in (400, 422):
        return _BY_STATUS.get(status, _OTHER)
    if _TOO_LONG_WORDS.search(said):
        return _TOO_LONG
    if re.search("organization|workspace|cmek|inference_geo", code) or "data retention" in words:
        return _ACCOUNT
    if has_path:
        return _MEDIA if _MEDIA_WORDS.search(said) else _CONTENT
    if _UNREADABLE_WORDS.search(said):
        return _MEDIA
    return _SETTINGS if _FIELD.search(said) or _SETTINGS_WORDS.search(said) else _UNRECOGNISED


def _unanswered(error: "APIConnectionError") -> RequestFailed:
    import httpx2

    url, cause = error.request.url, error.__cause__
    origin = f"{url.scheme}://{url.netloc.decode()}"  # the rest of a URL may hold a secret
    if isinstance(cause, httpx2.UnsupportedProtocol):
        return RequestFailed(
            "The API's base URL must start with https:// or http://. Check ANTHROPIC_BASE_URL.", "settings"
        )
    if isinstance(cause, httpx2.LocalProtocolError) or (cause is None and "credential" in error.message):
        return RequestFailed(
            "A header cannot be sent. Check the API key and any custom headers for line breaks.", "settings"
        )
    if isinstance(
        cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | httpx2.ProxyError
    ):
        return RequestFailed(
            f"Could not connect to {origin}. Check the network, and ANTHROPIC_BASE_URL if that is set.",
            "connection",
            retryable=True,
        )
    return RequestFailed(
        f"{origin} did not answer the request. That usually passes.", "connection", retryable=True, lost=True
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers[name]) / per_second
        except (KeyError, ValueError):
            continue
        if 0 <= seconds < math.inf:
            return seconds
    return None


def _brief(text: object, limit: int = 400) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)[: limit + 1]).split())
    return line.rstrip(".") if len(line) <= limit else line[:limit] + "…"
