"""Who is asking, whether it is their job, and which agents they see.

No route checks an agent against a token. Each request has its own view of the service, `Served`, which has no
agents until a token, a session or a ticket admits it to some. So a route keeps tenants apart by reading only
`service.agents`, and by naming the agent in whatever it asks of a journal, which several may share.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolrail.errors import SetupError
from toolrail.logs import log
from toolrail.server.problems import Problem
from toolrail.server.service import Service
from toolrail.server.tokens import Grant, Role, digest_of

_bearer = HTTPBearer(auto_error=False, scheme_name="token", description="From `toolrail tokens add`.")


VIEW = "toolrail.service"
"""The key of a request's view in its ASGI scope."""
REFUSED = "This token is unknown, has expired, or has been revoked."


def view_of(request: Request) -> Service:
    service: Service = request.scope[VIEW]
    return service


async def _service(request: Request) -> Service:
    return view_of(request)  # FastAPI would call a plain function in a thread


Served = Annotated[Service, Depends(_service)]


@contextlib.contextmanager
def reading_tokens() -> Iterator[None]:
    try:
        yield
    except SetupError as error:  # the details are not for someone who has proved nothing yet
        log.error("%s", error)
        raise Problem("setup", "The service cannot read its token file. Its log has the cause.") from None


def grant_of(service: Service, digest: str) -> Grant | None:
    with reading_tokens():
        return service.tokens.grant(digest)


async def anyone(
    service: Served, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Grant:
    """The console's cookies count for nothing here, so another site cannot borrow them."""
    if given is None:
        raise Problem("unauthenticated", "Send a token, as `Authorization: Bearer TOKEN`.")
    if (grant := grant_of(service, digest_of(given.credentials))) is None:
        raise Problem("unauthenticated", REFUSED)
    service.admit(grant.agents)
    return grant


def _one_of(*roles: Role) -> Callable[[Grant], Awaitable[Grant]]:
    async def check(grant: Annotated[Grant, Depends(anyone)]) -> Grant:
        if grant.role not in roles:
            raise Problem("forbidden", f"This needs a token of the role {' or '.join(roles)}.")
        return grant

    return check


application = _one_of("application")
reviewer = _one_of("reviewer")
auditor = _one_of("auditor")

Application = Annotated[Grant, Depends(application)]
Reviewer = Annotated[Grant, Depends(reviewer)]
