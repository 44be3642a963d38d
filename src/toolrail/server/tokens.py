"""Who may use the service. The file holds only hashes, one JSON object a line."""

import contextlib
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from toolrail.errors import NotFoundError, SetupError

Role = Literal["application", "reviewer"]

DEFAULT_FILE = "toolrail-tokens.jsonl"
MAX_NAME = 100


class Holder(NamedTuple):
    """Whom a token was made for."""

    name: str
    role: Role


class Tokens:
    """Lines are only ever appended, so that two people who change the file at once lose nothing."""

    def __init__(self, path: str | os.PathLike[str] = DEFAULT_FILE) -> None:
        self.path = Path(path).expanduser().resolve()
        self._version: tuple[int, int, int] | None = None
        self._by_hash: dict[str, Holder] = {}

    def add(self, name: str, role: Role) -> str:
        """Returns the new token, which cannot be shown again."""
        if role not in get_args(Role):
            raise SetupError(f'A role is "application" or "reviewer", not {role!r}.')
        name = name.strip()
        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            raise SetupError(f"A token's name is a text of 1 to {MAX_NAME} printable characters.")
        if any(holder.name == name for holder in self.holders()):
            raise SetupError(
                f"There is already a token named {name!r}. Revoke it first, or use another name."
            )
        token = f"trl_{secrets.token_urlsafe(32)}"
        self._append({"name": name, "role": role, "sha256": digest_of(token)})
        return token

    def revoke(self, name: str) -> None:
        """A running service refuses the token from its next request on."""
        hashes = self.digests(name)
        if not hashes:
            raise NotFoundError(f"There is no token named {name!r} in {self.path}.")
        for digest in hashes:
            self._append({"revoked": digest})

    def digests(self, name: str) -> list[str]:
        """The stored hashes of the tokens with that name."""
        return [digest for digest, holder in self._read().items() if holder.name == name.strip()]

    def holders(self) -> list[Holder]:
        return list(self._read().values())

    def holder(self, token: str) -> Holder | None:
        return self.holder_by_digest(digest_of(token))

    def holder_by_digest(self, digest: str) -> Holder | None:
        """By the hash that the file holds, which is all that a console session keeps of its token."""
        return self._read().get(digest)

    def _read(self) -> dict[str, Holder]:
        with self._errors("read"):
            if not self.path.exists():
                return {}
            stat = self.path.stat()
            if (version := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) != self._version:
                self._by_hash = self._parse(self.path.read_text(encoding="utf-8-sig"))
                self._version = version
        return self._by_hash

    def _parse(self, text: str) -> dict[str, Holder]:
        holders: dict[str, Holder] = {}
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip():
                continue
            match _json(line):
                case {"revoked": str(digest)}:
                    holders.pop(digest, None)
                case {"name": str(name), "role": "application" | "reviewer" as role, "sha256": str(digest)}:
                    holders[digest] = Holder(name, role)
                case _:
                    raise SetupError(
                        f"Line {number} of {self.path} is not a token's record. Mend or remove it."
                    )
        return holders

    def _append(self, record: dict[str, str]) -> None:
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


def _json(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
