"""`Webhook`: deliveries as HTTP requests, signed by the Standard Webhooks scheme."""

import base64
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import get_args

import httpx2

from toolrail.channels.addresses import name_for, web_address
from toolrail.config.destinations import SEND_SECONDS, DeliveryError, Destination
from toolrail.display import as_json
from toolrail.errors import SetupError, missing_extra
from toolrail.options import SECONDS, Expected, check_name, list_of
from toolrail.views.deliveries import Delivery, Kind

_SHORTEST_KEY = 16  # bytes
_KINDS = list_of(Expected(get_args(Kind).__contains__, ""), f"a list out of {', '.join(get_args(Kind))}")
_TIMEOUT = Expected(
    lambda value: SECONDS.test(value) and value <= SEND_SECONDS, f"a number of seconds up to {SEND_SECONDS:g}"
)


class Webhook(Destination):
    """Posts each delivery as JSON. It has arrived when the answer's status is 2xx.

    `secret` is base64 of at least 16 bytes, with or without `whsec_` before it. Deliveries wait under `name`,
    which is made from the URL unless you give one. `kinds` are those that it takes; by default, all.
    """

    def __init__(
        self,
        url: str,
        secret: str | bytes,
        *,
        timeout: float = 10,
        kinds: Sequence[Kind] = get_args(Kind),
        name: str | None = None,
    ) -> None:
        try:
            from standardwebhooks import webhooks
        except ImportError:
            raise missing_extra("webhooks", "A Webhook") from None
        self._url, self._timeout = web_address("A Webhook's URL", url), timeout
        _TIMEOUT.check("`timeout`", timeout)
        _KINDS.check("`kinds`", kinds)
        self.kinds = tuple(kinds)
        self.name = name_for(f"webhook-{self._url.host}", url) if name is None else name
        check_name("name", self.name)
        self._signer = webhooks.Webhook(_key(secret))

    def send(self, delivery: Delivery) -> None:
        body, now = as_json(delivery), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(delivery.id, now, body),
        }
        try:
            # As a stream, so that the answer's body is never read.
            with httpx2.stream(
                "POST",
                self._url,
                content=body,
                headers=headers,
                timeout=self._timeout,
                follow_redirects=False,
                verify=_certificates(),
            ) as answer:
                _check(answer)
        except httpx2.TimeoutException:
            raise DeliveryError(f"The receiver did not answer within {self._timeout:g} seconds.") from None
        except httpx2.HTTPError as error:
            raise DeliveryError(f"The receiver cannot be reached: {error}") from None

    def __repr__(self) -> str:
        return f"<Webhook {self.name}>"


def _key(secret: str | bytes) -> bytes:
    """Decodes strictly. The library skips what is not base64, and takes `bytes` for the key itself."""
    try:
        text = secret.decode() if isinstance(secret, bytes) else secret
        encoded = "".join(text.strip().splitlines()).removeprefix("whsec_").rstrip("=")
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (AttributeError, ValueError):
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise SetupError(
            f"A Webhook's secret must be base64 text for at least {_SHORTEST_KEY} bytes. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def _check(answer: httpx2.Response) -> None:
    if answer.is_success:
        return
    advice = " Redirects are not followed; give the final URL." if answer.is_redirect else ""
    wait = answer.headers.get("retry-after", "")
    raise DeliveryError(
        f"The receiver answered {answer.status_code}.{advice}",
        retry_after=float(wait) if wait.isdecimal() else 0,
        final=answer.status_code == httpx2.codes.GONE,
    )


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than a request does."""
    return httpx2.create_ssl_context()
