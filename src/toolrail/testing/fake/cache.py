"""A simulation of the documented prompt cache. Its figures are not measurements of Claude."""

import hashlib
import json
import threading
from collections import OrderedDict
from time import monotonic

from toolrail.testing.fake.models import Model
from toolrail.testing.fake.prompt import Piece
from toolrail.testing.fake.wire import Json, Refusal

LOOK_BACK = 20
MAX_ENTRIES = 100_000
SECONDS = {"5m": 300, "1h": 3600}


def breakpoints(request: Json, prompt: list[Piece]) -> dict[int, str]:
    """The lifetime asked for at each marked position, in order."""
    marks = [(i, piece.mark) for i, piece in enumerate(prompt) if piece.mark is not None]
    if request.get("cache_control") is not None:
        cacheable = (i for i in reversed(range(len(prompt))) if "thinking" not in _kind(prompt[i]))
        marks.append((next(cacheable, 0), request["cache_control"]))
    if len(marks) > 4:
        raise Refusal(f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
    found: dict[int, str] = {}
    for i, mark in marks:
        ttl = mark.get("ttl", "5m")
        if mark.get("type") != "ephemeral" or ttl not in SECONDS or mark.keys() - {"type", "ttl"}:
            raise Refusal(f"{prompt[i].path}.cache_control: must be ephemeral, with a ttl of 5m or 1h")
        if ttl == "1h" and "5m" in found.values():
            raise Refusal(f"{prompt[i].path}.cache_control: a 1h mark must not come after a 5m mark")
        found.setdefault(i, ttl)
    return found


def input_usage(uncached: int, read: int = 0, short: int = 0, long: int = 0) -> Json:
    return {
        "input_tokens": uncached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": short + long,
        "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
    }


class Cache:
    """Simulates the API's prompt cache."""

    def __init__(self) -> None:
        self._entries: OrderedDict[bytes, tuple[float, str]] = OrderedDict()  # last use, lifetime
        self._lock = threading.Lock()

    def use(self, request: Json, model: Model, prompt: list[Piece]) -> Json:
        """Reads the longest prefix within reach of a mark, writes the rest, and gives the usage."""
        marks = breakpoints(request, prompt)
        if not marks:
            return input_usage(sum(piece.tokens for piece in prompt))
        keys, sizes = _prefixes(request, prompt)
        marks = {i: ttl for i, ttl in marks.items() if sizes[i] >= model.min_cache}
        written = {"5m": 0, "1h": 0}
        with self._lock:
            hits = [i for mark in marks for i in _within_reach(prompt, mark) if self._holds(keys[i])]
            read = cached = sizes[max(hits)] if hits else 0
            for i in hits:
                self._keep(keys[i], self._entries[keys[i]][1])
            for i, ttl in marks.items():
                written[ttl] += max(0, sizes[i] - cached)
                cached = max(cached, sizes[i])
                if i not in hits:
                    self._keep(keys[i], ttl)
            while len(self._entries) > MAX_ENTRIES:
                self._entries.popitem(last=False)
        return input_usage(sizes[-1] - cached, read, written["5m"], written["1h"])

    def _holds(self, key: bytes) -> bool:
        entry = self._entries.get(key)
        return entry is not None and monotonic() - entry[0] < SECONDS[entry[1]]

    def _keep(self, key: bytes, ttl: str) -> None:
        self._entries[key] = monotonic(), ttl
        self._entries.move_to_end(key)


def _prefixes(request: Json, prompt: list[Piece]) -> tuple[list[bytes], list[int]]:
    """A key and a token count for the prompt up to each position."""
    effort = (request.get("output_config") or {}).get("effort")
    choice = request.get("tool_choice") or {"type": "auto"}
    speed = request.get("speed") or "standard"
    images = any(b'"type":"image"' in piece.text for piece in prompt)
    for_messages = json.dumps([speed, choice, request.get("thinking"), effort, images], sort_keys=True)
    settings = {"tools": "", "instructions": speed}
    digest = hashlib.sha256(request["model"].encode())
    keys, sizes, size = [], [], 0
    for piece in prompt:
        digest.update(f"\0{piece.role}{settings.get(piece.role, for_messages)}\0".encode() + piece.text)
        size += piece.tokens
        keys.append(digest.digest())
        sizes.append(size)
    return keys, sizes


def _within_reach(prompt: list[Piece], mark: int) -> range:
    """A run of calls, or of results, counts as one position."""
    start, positions = mark, 1
    while start > 0:
        kind = _kind(prompt[start])
        same_run = kind in ("tool_use", "tool_result") and kind == _kind(prompt[start - 1])
        positions += not (same_run or prompt[start - 1].role == "loaded")
        if positions > LOOK_BACK:
            break
        start -= 1
    return range(start, mark + 1)


def _kind(piece: Piece) -> str:
    return piece.block.get("type") or ""
