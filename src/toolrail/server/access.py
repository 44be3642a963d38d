"""Who is asking, and whether it is their job."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolrail.errors import SetupError
from toolrail.logs import log
from toolrail.server.problems import Problem
from toolrail.server.service import Service
from toolrail.server.tokens import Holder, digest_of

_bearer = HTTPBearer(auto_error=False, scheme_name="token", description="From `toolrail tokens add`.")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


def holder_of(service: Service, digest: str) -> Holder | None:
    try:
        return service.tokens.holder_by_digest(digest)
    except SetupError as error:  # the details are not for someone who has proved nothing yet
        log.error("%s", error)
        raise Problem("setup", "The service cannot read its token file. Its log has the cause.") from None


async def anyone(
    service: Served, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Holder:
    """The console's cookies count for nothing here, so another site cannot borrow them."""
    if given is None:
        raise Problem("unauthenticated", "Send a token, as `Authorization: Bearer TOKEN`.")
    if (holder := holder_of(service, digest_of(given.credentials))) is None:
        raise Problem("unauthenticated", "This token is unknown, or has been revoked.")
    return holder


async def application(holder: Annotated[Holder, Depends(anyone)]) -> Holder:
    if holder.role != "application":
        raise Problem("forbidden", "This needs an application token. A reviewer cannot act for a customer.")
    return holder


async def reviewer(holder: Annotated[Holder, Depends(anyone)]) -> Holder:
    if holder.role != "reviewer":
        raise Problem("forbidden", "This needs a reviewer token. An application cannot review calls.")
    return holder


Reviewer = Annotated[Holder, Depends(reviewer)]
