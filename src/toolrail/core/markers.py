"""Keeps text that is not ours from passing for one of our notices.

Our notices begin with `[System notice`, and wrap their data in `<call_outcome>` or `<notice_data>`. Wherever
other text has something that reads the same, its opening bracket is written as an escape. Case, spacing,
invisible characters and look-alike letters make no difference, and neither does a cut between two blocks.
"""

import re
import unicodedata
from functools import lru_cache
from typing import Any

_MARKERS = ("systemnotice", "calloutcome", "noticedata")
_REACH = 200
"""Characters after a bracket in which a marker is looked for."""

_BRACKET = re.compile(r"[\[<［＜﹤‹〈⟨〈《【〔〖〚⟦⁅❲❬❮﹇«ᐸ˂]")
_PLAINLY_OTHER = re.compile(r"[\"'{/]?(?![sSnNcC])[A-Za-z0-9]")
_LOOK_ALIKES = str.maketrans("асеіорѕтухмпοαεινστμιυ", "aceiopstyxmnoaeivotmiu")
_BINARY = ("signature", "encrypted_content", "encrypted_index")


def escape(value: Any) -> Any:
    """Content blocks, or any JSON, with no marker left in any text."""
    if isinstance(value, str):
        return _escape_text(value, "")
    if isinstance(value, list):
        return [_escape_item(item, value, index) for index, item in enumerate(value)]
    if isinstance(value, dict) and value.get("type") != "base64":
        return {escape(key): item if key in _BINARY else escape(item) for key, item in value.items()}
    return value


def _escape_item(item: Any, items: list[Any], index: int) -> Any:
    """A text block is read together with those that follow it."""
    if not _is_text(item):
        return escape(item)
    following = "".join(
        other["text"][:_REACH] for other in items[index + 1 : index + _REACH] if _is_text(other)
    )
    return {**escape({**item, "text": ""}), "text": _escape_text(item["text"], following)}


def _is_text(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "text" and isinstance(item.get("text"), str)


def _escape_text(text: str, following: str) -> str:
    whole = text + following

    def escaped(bracket: re.Match[str]) -> str:
        start = bracket.end()
        if _PLAINLY_OTHER.match(whole, start) or not _begins_marker(whole[start : start + _REACH]):
            return bracket[0]
        return f"\\u{ord(bracket[0]):04x}"

    return _BRACKET.sub(escaped, text)


@lru_cache(maxsize=256)
def _begins_marker(text: str) -> bool:
    folded = unicodedata.normalize("NFKD", text).casefold().translate(_LOOK_ALIKES)
    folded = re.split(_BRACKET, folded, maxsplit=1)[0]
    return re.sub(r"\\[nrt]|[\W_]", "", folded).startswith(_MARKERS)
