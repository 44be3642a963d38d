"""Tickets, with which an application lets a browser write in one conversation for a while.

A ticket is stored nowhere. It is signed with the conversation's salt and the hash of the application's token,
so it works on every host, ends with an erasure or with that token, and neither the journal nor the token file
alone is enough to make one.
"""

import base64
import hmac
import json
import time
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from toolrail.agent import Agent
from toolrail.core.state import Header
from toolrail.errors import AccessError, NotFoundError
from toolrail.internals import store_of
from toolrail.records import utc
from toolrail.runtime.intake import Incoming
from toolrail.server.problems import Problem
from toolrail.server.service import Service

_PREFIX = "trt_"


@dataclass(frozen=True)
class Ticket:
    """What the application hands to its page. `conversation` is the page's `threadId`."""

    ticket: str
    conversation: str
    expires_at: datetime


class Admitted(NamedTuple):
    """Where a ticket lets its bearer write, and as whom."""

    agent: Agent
    header: Header


def issue(service: Service, application: str, agent: Agent, opening: Incoming, seconds: int) -> Ticket:
    """Starts the conversation if need be, with the sender and the personal values of `opening`. It blocks."""
    store, id = store_of(agent), opening.conversation
    header = store.enter(id, agent.name, opening.sender)
    vault = store.vault(id)
    vault.learn(opening.personal)
    if vault.unsaved:
        store.save_secrets(header, vault)
    digests = service.tokens.digests(application)
    if not digests:
        raise Problem("unauthenticated", "This token has been revoked.")
    expiry = int(time.time()) + seconds
    claims = base64.urlsafe_b64encode(json.dumps([application, agent.name, id, expiry]).encode()).decode()
    return Ticket(f"{_PREFIX}{claims}.{_signature(claims, header, digests[0])}", id, utc(expiry))


def admit(service: Service, ticket: str) -> Admitted:
    """Checks a ticket, and lets the request see its agent. It blocks."""
    invalid = Problem("unauthenticated", "This needs a valid chat ticket, which the application hands out.")
    claims, _, signature = ticket.removeprefix(_PREFIX).partition(".")
    match _decoded(claims):
        case [str(application), str(name), str(id), int(expiry)] if name in service.whole.agents:
            agent, digests = service.whole.agents[name], service.tokens.digests(application)
        case _:
            raise invalid
    try:
        header = store_of(agent).header(id, name)
    except (NotFoundError, AccessError):
        raise invalid from None
    if not any(
        hmac.compare_digest(_signature(claims, header, it).encode(), signature.encode()) for it in digests
    ):
        raise invalid
    if expiry <= time.time():
        raise Problem("unauthenticated", "This chat ticket has expired. Ask the application for a new one.")
    service.admit([name])
    return Admitted(agent, header)


def _signature(claims: str, header: Header, token_digest: str) -> str:
    return hmac.digest(f"ticket {token_digest} {header.salt}".encode(), claims.encode(), "sha256").hex()


def _decoded(claims: str) -> object:
    try:
        return json.loads(base64.urlsafe_b64decode(claims))
    except (ValueError, RecursionError):
        return None
