"""Who may use the service. The file holds only hashes, one JSON object a line."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from toolrail.core import durations
from toolrail.errors import NotFoundError, SetupError

Role = Literal["application", "reviewer", "auditor"]

DEFAULT_FILE = "toolrail-tokens.jsonl"
MAX_NAME = 100

_LIMITED = "limited:"
"""Precedes the hash of a token with limits. A release that would ignore them then finds no such token."""


class Holder(NamedTuple):
    """Whom a token was made for."""

    name: str
    role: Role


@dataclass(frozen=True)
class Grant:
    """One entry of the file: who may do what, with which agents, and until when."""

    name: str
    role: Role
    agents: tuple[str, ...] | None = None
    """None for all, also those that are added later."""
    expires: datetime | None = None
    sso: bool = False
    """The name is an email address, which signs in through OpenID Connect. Nobody has its token."""

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires.timestamp() <= time.time()


class Tokens:
    """Lines are only ever appended, so that two people who change the file at once lose nothing."""

    def __init__(self, path: str | os.PathLike[str] = DEFAULT_FILE) -> None:
        self.path = Path(path).expanduser().resolve()
        self._version: tuple[int, int, int] | None = None
        self._by_hash: dict[str, Grant] = {}

    def add(
        self,
        name: str,
        role: Role,
        *,
        agents: Iterable[str] | None = None,
        expires: datetime | durations.Duration | None = None,
        sso: bool = False,
    ) -> str:
        """Returns the new token, which cannot be shown again. With `sso` there is none, and it returns "".

        `agents` are the names of the only agents that it sees. `expires` is a time, or a length from now.
        """
        if role not in get_args(Role):
            raise SetupError(f'A role is "application", "reviewer" or "auditor", not {role!r}.')
        name = name.strip()
        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            raise SetupError(f"A token's name is a text of 1 to {MAX_NAME} printable characters.")
        if not isinstance(sso, bool) or (sso and not re.fullmatch(r"[^@\s]+@[^@\s]+", name)):
            raise SetupError("`sso` is true or false. With it, the name is the person's email address.")
        for other in self.grants():
            if other.name == name or ((sso or other.sso) and _is_same_email(other.name, name)):
                raise SetupError(
                    f"There is already a token named {other.name!r}. Revoke it first, or use another name."
                )
        limits: dict[str, object] = {"sso": True} if sso else {}
        if agents is not None:
            limits["agents"] = _agent_names(agents)
        if expires is not None:
            limits["expires"] = _expiry(expires).isoformat()
        token = f"trl_{secrets.token_urlsafe(32)}"
        stored = (_LIMITED if limits else "") + digest_of(token)
        self._append({"name": name, "role": role, "sha256": stored, **limits})
        return "" if sso else token

    def revoke(self, name: str) -> None:
        """A running service refuses the token from its next request on."""
        hashes = [digest for digest, grant in self._read().items() if grant.name == name.strip()]
        if not hashes:
            raise NotFoundError(f"There is no token named {name!r} in {self.path}.")
        for digest in hashes:
            self._append({"revoked": digest})

    def grants(self) -> list[Grant]:
        """Every entry that is not revoked, also those that have expired."""
        return list(self._read().values())

    def holders(self) -> list[Holder]:
        return [Holder(grant.name, grant.role) for grant in self._valid().values()]

    def holder(self, token: str) -> Holder | None:
        grant = self.grant(digest_of(token))
        return Holder(grant.name, grant.role) if grant else None

    def grant(self, digest: str) -> Grant | None:
        """By the hash that the file holds, which is all that a console session keeps of its token."""
        grant = self._read().get(digest)
        return None if grant is None or grant.has_expired else grant

    def digests(self, name: str) -> list[str]:
        """The stored hashes of the valid tokens with that name."""
        return [digest for digest, grant in self._valid().items() if grant.name == name.strip()]

    def digest_for_email(self, email: str) -> str | None:
        """The stored hash of the valid entry that lets this address in by single sign-on."""
        for digest, grant in self._valid().items():
            if grant.sso and _is_same_email(grant.name, email):
                return digest
        return None

    def _valid(self) -> dict[str, Grant]:
        return {digest: grant for digest, grant in self._read().items() if not grant.has_expired}

    def _read(self) -> dict[str, Grant]:
        with self._errors("read"):
            if not self.path.exists():
                return {}
            stat = self.path.stat()
            if (version := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) != self._version:
                self._by_hash = self._parse(self.path.read_text(encoding="utf-8-sig"))
                self._version = version
        return self._by_hash

    def _parse(self, text: str) -> dict[str, Grant]:
        grants: dict[str, Grant] = {}
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip():
                continue
            match _json(line):
                case {"revoked": str(digest)}:
                    grants.pop(digest.removeprefix(_LIMITED), None)
                case {"sha256": str(digest), **record} if grant := _grant(record):
                    grants[digest.removeprefix(_LIMITED)] = grant
                case _:
                    raise SetupError(
                        f"Line {number} of {self.path} is not a token's record. Mend or remove it."
                    )
        return grants

    def _append(self, record: Mapping[str, object]) -> None:
        with self._errors("written"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.seek(0)
                ended = file.read()[-1:] in (b"", b"\n")  # an editor may have dropped the last line break
                file.write((b"" if ended else b"\n") + f"{json.dumps(record)}\n".encode())

    @contextlib.contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            raise SetupError(f"The token file {self.path} cannot be {verb}: {error}") from None


def digest_of(token: str) -> str:
    """A token is 256 random bits, so it needs neither salt nor a slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _is_same_email(one: str, other: str) -> bool:
    """Only ASCII letters lose their case: `str.lower` would also make a "k" of the Kelvin sign."""
    return one.encode(errors="surrogatepass").lower() == other.encode(errors="surrogatepass").lower()


def _agent_names(given: object) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not names or not all(isinstance(it, str) and it.strip() and it.isprintable() for it in names):
        raise SetupError("`agents` is a list of one or more agents' names. Leave it out for all agents.")
    return list(dict.fromkeys(names))


def _expiry(given: object) -> datetime:
    now = datetime.now(UTC)
    try:
        length = durations.seconds(given)
        end = _time(given) if length is None else now + timedelta(seconds=length)
    except (TypeError, ValueError, OverflowError):
        raise SetupError(
            f"{given!r} is no expiry. Give a length such as 90d or 12h, or a time such as 2031-03-01."
        ) from None
    if end <= now:
        raise SetupError(f"The token would have expired already, at {end:%Y-%m-%d %H:%M:%S} UTC.")
    return end


def _time(given: object) -> datetime:
    """Reads a date or a time, or its ISO form. One with no zone is in UTC."""
    read = datetime.fromisoformat(str(given).strip())
    return read.astimezone(UTC) if read.tzinfo else read.replace(tzinfo=UTC)


def _grant(record: Mapping[Any, Any]) -> Grant | None:
    """None unless every field can be read, so that a mistyped limit never means no limit."""
    name, role, sso = record.get("name"), record.get("role"), record.get("sso", False)
    if not (isinstance(name, str) and role in get_args(Role) and isinstance(sso, bool)):
        return None
    try:
        agents = tuple(_agent_names(record["agents"])) if "agents" in record else None
        expires = _time(record["expires"]) if "expires" in record else None
    except (SetupError, ValueError, OverflowError):
        return None
    return Grant(name, record["role"], agents, expires, sso)


def _json(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
