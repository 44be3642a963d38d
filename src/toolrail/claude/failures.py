"""Turns what the SDK raises into a plain sentence, and the facts that a retry loop needs."""

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from toolrail.errors import ModelError, SetupError, ToolrailError

if TYPE_CHECKING:
    from anthropic import APIConnectionError, APIStatusError


class RequestFailed(ModelError):
    """One attempt at a request failed."""

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        lost: bool = False,
        refused: bool = False,
        stale_thinking: bool = False,
        status: int | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.lost = lost  # it may have been billed
        self.refused = refused  # this very content will never be accepted
        self.stale_thinking = stale_thinking  # refused, but it may pass without its thinking blocks
        self.status = status
        self.request_id = request_id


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
_EXPLANATIONS = {
    400: ("The API refused the request", "Change what it names, as the same request will fail again."),
    401: ("The API key was not accepted", "Check ANTHROPIC_API_KEY, or your client's credentials."),
    403: ("This API key may not make this request", "Check its workspace and its access to {model!r}."),
    404: ("The model {model!r} was not found", "Check its name, and ANTHROPIC_BASE_URL if that is set."),
    413: ("The request is too large for the API", "Send fewer or smaller images and documents."),
    429: ("The API's rate limit was reached", "Try again later, or run less at once."),
    529: ("Claude is overloaded", "Try again in a moment."),
}
_OTHER = ("The API failed with status {status}", "Try again later; if it lasts, check the base URL.")
_NO_FUNDS = ("The account is out of credit or at its spend limit", "Check billing in the Claude Console.")
_ACCOUNT = ("The account's settings do not allow this request", "Ask the account's administrator.")
_TOO_LONG = ("The prompt is too long for {model}", "Shorten the message, or start a new conversation.")

_FUNDS_WORDS = re.compile(r"credit balance|usage limits?\b|spend(ing)?[ _]limit|billing_", re.IGNORECASE)
_TOO_LONG_WORDS = re.compile(r"(prompt|input) is too long|exceeds? (the available )?context", re.IGNORECASE)
_STALE_WORDS = re.compile(
    r"bound to a different conversation|invalid `?(signature|data)`? in `?\w*thinking", re.I
)


def broken(cause: str, request_id: str | None) -> RequestFailed:
    message = f"Claude's reply {cause}. Try again."
    return RequestFailed(message, retryable=True, lost=True, request_id=request_id)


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
        retryable=isinstance(error, anthropic.RetryableError),
    )


def during_reply(error: Exception, model: str, request_id: str | None, *, started: bool) -> RequestFailed:
    """Explains an exception that came while a stream was read."""
    import anthropic

    if isinstance(error, anthropic.APIStatusError):
        return _rejected(error, model, _STREAM_STATUS.get(str(error.type), 500), lost=started)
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
    refused = status in (400, 413)
    stale = status == 400 and bool(_STALE_WORDS.search(said))

    cause, advice = _EXPLANATIONS.get(status, _OTHER)
    if status == 402 or _FUNDS_WORDS.search(code) or (status == 400 and _is_about_funds(said)):
        (cause, advice), retryable, refused = _NO_FUNDS, False, False
    elif refused and _TOO_LONG_WORDS.search(said):
        cause, advice = _TOO_LONG
    elif status == 400 and not stale and _is_about_account(code, said):
        (cause, advice), refused = _ACCOUNT, False

    quoted = f" ({_brief(said)})" if said else ""
    return RequestFailed(
        f"{cause.format(model=model, status=status)}{quoted}. {advice.format(model=model)}",
        retryable=retryable,
        retry_after=_retry_after(headers),
        lost=lost,
        refused=refused,
        stale_thinking=stale,
        status=status,
        request_id=error.request_id or body.get("request_id"),
    )


def _is_about_funds(said: str) -> bool:
    # A complaint about content starts with its path, and may quote any words of the user's.
    return not re.match(r"(messages|tools|system)\.", said) and bool(_FUNDS_WORDS.search(said))


def _is_about_account(code: str, said: str) -> bool:
    if "url" in code:  # the account forbids something in this message, and would take another
        return False
    return bool(re.search("organization|workspace|cmek|inference_geo", code)) or "data retention" in said


def _unanswered(error: "APIConnectionError") -> RequestFailed:
    import httpx2

    url, cause = error.request.url, error.__cause__
    origin = f"{url.scheme}://{url.netloc.decode()}"  # the rest of a URL may hold a secret
    if isinstance(cause, httpx2.UnsupportedProtocol):
        return RequestFailed(
            "The API's base URL must start with https:// or http://. Check ANTHROPIC_BASE_URL."
        )
    if isinstance(cause, httpx2.LocalProtocolError) or (cause is None and "credential" in error.message):
        return RequestFailed(
            "A header cannot be sent. Check the API key and any custom headers for line breaks."
        )
    if isinstance(
        cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | httpx2.ProxyError
    ):
        return RequestFailed(
            f"Could not connect to {origin}. Check the network, and ANTHROPIC_BASE_URL if that is set.",
            retryable=True,
        )
    return RequestFailed(f"{origin} did not answer the request. Try again.", retryable=True, lost=True)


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
