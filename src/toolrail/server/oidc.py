"""Asks an OpenID Connect provider who someone is, by the code flow with PKCE.

An attempt is stored nowhere. Its browser holds a random secret, from which the state, the nonce and the code
verifier follow. So any host can finish it, and no other browser can.
"""

import contextlib
import hmac
import os
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from toolrail.errors import SetupError
from toolrail.logs import log
from toolrail.server.problems import Problem

CLIENT_ID, CLIENT_SECRET = "TOOLRAIL_OIDC_CLIENT_ID", "TOOLRAIL_OIDC_CLIENT_SECRET"
TIMEOUT_SECONDS = 10


class Provider:
    """It is first asked when someone signs in, so the service starts and takes tokens while it is down."""

    def __init__(self, issuer: str) -> None:
        if not _is_safe_address(issuer):
            raise SetupError(f"An OpenID Connect issuer is an https address, not {issuer!r}.")
        id, secret = (os.environ.get(name, "").strip() for name in (CLIENT_ID, CLIENT_SECRET))
        if not (id and secret):
            raise SetupError(
                f"Single sign-on needs {CLIENT_ID} and {CLIENT_SECRET}. Your provider gives them when you "
                "register the console, with its address and /sign-in/callback as the redirect address."
            )
        self._client = OAuth().register(
            "provider",
            client_id=id,
            client_secret=secret,
            server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": "openid email",
                "code_challenge_method": "S256",
                "timeout": TIMEOUT_SECONDS,
            },
        )

    async def address(self, secret: str, callback: str) -> str:
        """Where the browser signs in. The provider then sends it to `callback`."""
        proofs = {name: _derived(secret, name) for name in ("state", "nonce", "code_verifier")}
        with _asking():
            return str((await self._client.create_authorization_url(callback, **proofs))["url"])

    async def verified_email(self, secret: str, callback: str, answer: Mapping[str, str]) -> str:
        """`answer` is the query that the browser came back with."""
        state = answer.get("state", "").encode(errors="replace")
        if not (secret and hmac.compare_digest(state, _derived(secret, "state").encode())):
            raise Problem("unauthenticated", "This sign-in did not begin here, or took too long. Try again.")
        if not answer.get("code"):
            raise Problem(
                "unauthenticated", f"The provider did not sign you in: {answer.get('error', '')[:100]}"
            )
        with _asking():
            token = await self._client.fetch_access_token(
                callback, code=answer["code"], code_verifier=_derived(secret, "code_verifier")
            )
            # This checks the signature, the issuer, the audience, the times and the nonce.
            claims = await self._client.parse_id_token(token, _derived(secret, "nonce"))
            if claims is None:
                raise ValueError("It gave no ID token.")
            if "email_verified" not in claims:  # a provider need not repeat its user info in the ID token
                claims = await self._client.userinfo(token={**token, "userinfo": claims})
        if not isinstance(claims.get("email"), str) or str(claims.get("email_verified")).lower() != "true":
            raise Problem("unauthenticated", "The provider has not verified your email address.")
        return str(claims["email"])


def _derived(secret: str, purpose: str) -> str:
    return hmac.digest(secret.encode(errors="replace"), purpose.encode(), "sha256").hex()


def _is_safe_address(issuer: object) -> bool:
    """The provider's keys come from this address, so only on this machine may it go without TLS."""
    try:
        parts = urlsplit(issuer if isinstance(issuer, str) else "")
    except ValueError:
        return False
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    return is_local or (parts.scheme == "https" and bool(parts.hostname))


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    """The cause goes to the log, and not to someone who has proved nothing yet."""
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        log.error("The OpenID Connect provider cannot be reached: %r", error)
        raise Problem("unavailable", "The provider cannot be reached. Try again, or use a token.") from None
    except (AuthlibBaseError, ValueError, KeyError, RuntimeError) as error:
        log.error("The OpenID Connect provider's answer was refused: %s: %s", type(error).__name__, error)
        raise Problem(
            "unauthenticated", "The provider's answer was refused. The service's log has the cause."
        ) from None
