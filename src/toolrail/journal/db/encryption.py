"""Encrypts what the journal holds of personal values, under the keys in `TOOLRAIL_KEY`.

A sealed text is `sealed:<key id>:<nonce and AES-256-GCM ciphertext>`, and is bound to its place: a purpose
and the row's own key, as `resealing.SEALED` lists them. In a journal with no key, texts are stored as given,
and a card number is first sealed under a key that only this process has.

The journal, not the environment, says which key seals. So a process that missed a change of key gets an
error, and cannot store what the others could not read.
"""

import base64
import hmac
import json
import os
import secrets
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from toolrail.errors import JournalError, SetupError
from toolrail.journal.db import tables as t

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

VARIABLE = "TOOLRAIL_KEY"
NO_KEY = "none"
"""In place of a key's id: texts are stored as they are."""
PREFIX = "sealed:"
MIN_KEY = 32
_NONCE = 12
_PROCESS_KEY = secrets.token_urlsafe(32)

_MINE = t.keys.c.name == "keyring"
_READ = sa.select(t.keys.c.value).where(_MINE)
_HOLD = _READ.with_for_update(read=True)
_CREATE = sa.text(
    f"INSERT INTO {t.keys.name} (name, value) VALUES ('keyring', :value) ON CONFLICT DO NOTHING"
)


class Record(NamedTuple):
    """What a journal stores about its keys."""

    sealing: str
    """The id of the key for new texts."""
    in_use: list[str]
    """The ids of all keys that stored texts may need."""
    secret: str
    """The secret behind `keyed_hash`, sealed."""


class Keyring:
    """The keys that this process was given for one journal."""

    def __init__(self, journal: str) -> None:
        self._journal = journal
        self._ciphers = dict(map(_cipher, _given_keys()))
        self.first = next(iter(self._ciphers), NO_KEY)
        """The id of the first key in the environment."""
        self.encrypts = False
        """Whether the journal had a key when it was opened."""
        self._accepts_plain = True
        self._secret = b""

    @classmethod
    def open(
        cls, engine: sa.Engine, journal: str, begin: Callable[[sa.Connection], None], *, may_encrypt: bool
    ) -> "Keyring":
        """Checks that every key that the journal needs was given, and ties the keyring to the engine.

        With `may_encrypt`, a journal that had no key seals from now on. `begin` starts a write.
        """
        keyring = cls(journal)
        with engine.begin() as connection:
            record = _record(connection, _READ) if connection.scalar(_READ) else None
            turn_on = may_encrypt and keyring.first != NO_KEY
            if record is None or (turn_on and record.sealing == NO_KEY):
                begin(connection)
                # Sealed from the start, since a row that is overwritten lingers in the file.
                secret = keyring._seal(keyring.first if turn_on else NO_KEY, secrets.token_hex(32), "keyring")
                new = Record(NO_KEY, [NO_KEY], secret)
                connection.execute(_CREATE, {"value": json.dumps(new._asdict())})
                record = keyring.lock(connection)
                if turn_on and record.sealing == NO_KEY:
                    record = keyring.switch(connection)
        for id in record.in_use:
            keyring._require(id)
        keyring.encrypts = record.sealing != NO_KEY
        keyring._accepts_plain = NO_KEY in record.in_use
        keyring._secret = keyring.unseal(record.secret, "keyring").encode()
        engine.update_execution_options(keyring=keyring)
        return keyring

    @property
    def has_plain_values(self) -> bool:
        """Whether the journal, when it was opened, still held values from before its key."""
        return self.encrypts and self._accepts_plain

    def keyed_hash(self, text: str) -> str:
        """32 hex digits, the same for the journal's whole life. It works without a key too."""
        return hmac.digest(self._secret, text.encode(errors="surrogatepass"), "sha256")[:16].hex()

    def sealer(self, connection: sa.Connection) -> Callable[..., str]:
        """Gives `seal(text, *place)` for this writing transaction, during which the key cannot change."""
        return partial(self._seal, _record(connection, _HOLD).sealing)

    def unseal(self, stored: str, *place: str) -> str:
        """The text that was sealed for this place."""
        if not stored.startswith(PREFIX):
            if self._accepts_plain:
                return stored
            raise self._damaged(place)
        id, _, body = stored.removeprefix(PREFIX).partition(":")
        self._require(id)
        if id == NO_KEY or (text := _decrypt(self._ciphers[id], body, place)) is None:
            raise self._damaged(place)
        return text

    def lock(self, connection: sa.Connection) -> Record:
        """Waits for all who are sealing, and keeps others out until the transaction ends."""
        return _record(connection, _READ.with_for_update())

    def switch(self, connection: sa.Connection) -> Record:
        """Makes the first key the one that seals. Stored texts keep the key that they have."""
        before = self.lock(connection)
        is_empty = not connection.scalar(sa.select(t.conversations.c.number).limit(1))
        in_use = sorted({self.first, *([] if is_empty else before.in_use)})
        secret = self._seal(self.first, self.unseal(before.secret, "keyring"), "keyring")
        return _store(connection, Record(self.first, in_use, secret))

    def retire_others(self, connection: sa.Connection) -> None:
        """Notes that no stored text needs any key but the first."""
        record = self.lock(connection)
        if record.sealing == self.first:
            _store(connection, record._replace(in_use=[self.first]))

    def _seal(self, id: str, text: str, *place: str) -> str:
        if id == NO_KEY:
            return text
        self._require(id)
        return f"{PREFIX}{id}:{_encrypt(self._ciphers[id], text, place)}"

    def _require(self, id: str) -> None:
        if id == NO_KEY or id in self._ciphers:
            return
        if not self._ciphers:
            raise SetupError(f"The journal at {self._journal} is encrypted. Set {VARIABLE} to its key.")
        raise SetupError(
            f"{VARIABLE} lacks a key that the journal at {self._journal} needs: it has "
            f"{', '.join(self._ciphers)}, but not {id}. Set it to the journal's key, or during a "
            "rotation to the new and the old one, with a comma between."
        )

    def _damaged(self, place: tuple[str, ...]) -> JournalError:
        return JournalError(
            f"An encrypted value ({', '.join(place)}) in the journal at {self._journal} is damaged, or was "
            "changed outside toolrail. Restore it from a backup, or erase its conversation."
        )


def keyring_of(connection: sa.Connection) -> Keyring:
    keyring: Keyring = connection.get_execution_options()["keyring"]
    return keyring


def seal_for_process(text: str, *place: str) -> str:
    """Makes a text readable for as long as this process lives, and to no other. That takes no memory."""
    return _encrypt(_process_cipher(), text, place)


def unseal_in_process(sealed: str, *place: str) -> str | None:
    """None if another process has sealed it."""
    return _decrypt(_process_cipher(), sealed, place)


def new_key() -> str:
    return f"trk_{secrets.token_urlsafe(32)}"


def _given_keys() -> list[str]:
    keys = [key.strip() for key in os.environ.get(VARIABLE, "").split(",") if key.strip()]
    if any(len(key) < MIN_KEY for key in keys):
        raise SetupError(
            f"A key in {VARIABLE} has fewer than {MIN_KEY} characters. Make one with `toolrail keys new`."
        )
    return keys


def _cipher(key: str) -> "tuple[str, AESGCM]":
    """A key's id, which gives nothing away, and its cipher."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    id, material = (
        hmac.digest(os.fsencode(key), use, "sha256") for use in (b"toolrail id", b"toolrail seal")
    )
    return id[:6].hex(), AESGCM(material)


@cache
def _process_cipher() -> "AESGCM":
    return _cipher(_PROCESS_KEY)[1]


def _encrypt(cipher: "AESGCM", text: str, place: tuple[str, ...]) -> str:
    nonce, plain = os.urandom(_NONCE), text.encode(errors="surrogatepass")
    return base64.b64encode(nonce + cipher.encrypt(nonce, plain, json.dumps(place).encode())).decode()


def _decrypt(cipher: "AESGCM", body: str, place: tuple[str, ...]) -> str | None:
    from cryptography.exceptions import InvalidTag

    try:
        data = base64.b64decode(body, validate=True)
        plain = cipher.decrypt(data[:_NONCE], data[_NONCE:], json.dumps(place).encode())
    except (InvalidTag, ValueError):
        return None
    return plain.decode(errors="surrogatepass")


def _record(connection: sa.Connection, query: sa.Executable) -> Record:
    return Record(**json.loads(connection.execute(query).scalar_one()))


def _store(connection: sa.Connection, record: Record) -> Record:
    connection.execute(t.keys.update().where(_MINE).values(value=json.dumps(record._asdict())))
    return record
