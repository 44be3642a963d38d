"""Finds the URLs that hold a placeholder. Fetching one would hand the real value to whoever runs its host."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.leaves import texts
from toolrail.privacy.placeholders import EXACT

# The patterns read a text in which each character of a placeholder is a \0.
_LABEL = r"[\w\0-]{1,200}+"
_DOMAIN = rf"(?:{_LABEL}\.){{1,20}}(?:[^\W\d_]{{2,24}}|xn--[\w-]{{2,24}})\.?"
_IP_ADDRESS = r"\d{1,3}(?:\.\d{1,3}){3}|\[[0-9a-f:.]{2,45}\]"
_HOST = rf"(?:{_DOMAIN}|{_IP_ADDRESS}|localhost|[a-z]{_LABEL}(?=:\d{{2,5}}/))"
_PORT = r"(?::\d{1,5})?"
_FILE = r"(?:tar\.\w+|pdf|csv|txt|json|xml|html?|png|jpe?g|docx?|xlsx?|eml|log|bak)"
_START = re.compile(
    r"(?<![a-z0-9])(?:[a-z][a-z0-9+]{1,15}:[/\\]{2}|https?:(?=\S))"  # a scheme
    rf"|(?<![^\s\"'(<=])(?://(?=[\w\0])|\\{_DOMAIN})"  # a scheme that is left out
    rf"|(?<![\w\0./\\-])(?:[\w\0.:+-]{{1,200}}+@)?{_HOST}{_PORT}(?=[/\\]|[?#]\S)"  # a host, and more
    rf"|(?<![\w\0./\\@-])[\w.:+-]{{0,200}}+\0[\w\0.:+-]{{0,400}}+@{_HOST}"  # a placeholder as the user
    rf"|(?<![\w\0./\\@-])[\w.-]{{0,200}}+\0{_LABEL}\.(?!(?:\w+\.)?{_FILE}\b){_DOMAIN}"  # or as a subdomain
    r"|(?<![^\s\"'(<])[^\s\"'(<?]*+\?[\w.\[\]-]{1,64}+[=&]",  # a query
    re.IGNORECASE,
)
_WHOLE_HOST = re.compile(rf"{_HOST}{_PORT}", re.IGNORECASE)
_SPACE = r"\s，。、）」"
_ENDS = {
    '"': re.compile('"'),
    "'": re.compile("'"),
    "(": re.compile(rf"[){_SPACE}]"),
    "<": re.compile(rf"[>{_SPACE}]"),
}
"""Where a URL ends, by the character before it."""
_END = re.compile(rf"[{_SPACE}]")
_PUNCTUATION = ".,;:!?*"


def _keys(last_words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(?:{last_words})s?)\Z")


_URL_KEY = _keys("url|uri|href|link")
_HOST_KEY = _keys("url|uri|host|hostname|domain|server|origin|endpoint|base|site|netloc|authority")
_PATH_KEY = _keys("path|pathname|route|endpoint|resource|segment|subdomain|userinfo|fragment")
_QUERY_KEY = _keys("query|query_?string|qs|search|param|parameter")
_PROSE_KEY = _keys("note|body|text|message|comment|description|content|reason|summary|subject|title|details")


def with_placeholders(arguments: Any, reveal: Callable[[str], str]) -> set[str]:
    """Those in a JSON value, at any depth. One that is split over several fields is joined."""
    found: set[str] = set()
    todo: list[tuple[str, Any]] = [("", arguments)]
    for key, item in todo:  # it grows meanwhile
        if isinstance(item, dict):
            todo += [*item.items(), *(("", name) for name in item)]
            found.update(_joined(item))
        elif isinstance(item, list):
            todo += [(key, inner) for inner in item]
        elif isinstance(item, str) and EXACT.search(item):
            found.update(_in_text(key, _with_first_url(item.strip(), reveal)))
    return {url for url in found if EXACT.search(url)}


def stands_in(url: str, value: Any) -> bool:
    """Whether a JSON value holds that very URL, and not just a longer one. Both have real values."""
    rest = url.removeprefix("https://")
    candidates = [text for text in texts(value).plain if rest in text]
    if not candidates or not _START.match(Unescaped(url).text):
        return False
    whole = re.compile(
        rf"(?:(?<![\w./@%-])|(?<=\\n)|(?<=[^\0-\x7f]))(?:https://)?{re.escape(rest)}"
        rf"[{_PUNCTUATION}]*(?:[{_SPACE}\"'<>)\]\\]|\Z)"
    )
    return any(map(whole.search, candidates))


def _with_first_url(text: str, reveal: Callable[[str], str]) -> str:
    """A placeholder may itself stand for a URL, to which Claude can add."""
    first = EXACT.match(text)
    if first and _START.match(real := reveal(first[0])):
        return real + text[first.end() :]
    return text


def _in_text(key: str, text: str) -> Iterator[str]:
    if _URL_KEY.search(key):
        yield text
        return
    view, position = Unescaped(EXACT.sub(lambda match: "\0" * len(match[0]), text)), 0
    for found in _START.finditer(view.text):
        if (start := view.to_raw(found.start())) < position:
            continue
        end = _ENDS.get(text[start - 1 : start], _END).search(text, view.to_raw(found.end()))
        position = end.start() if end else len(text)
        # A client that is given a URL with spaces in it sends all of that.
        if start == 0 and not _PROSE_KEY.search(key) and EXACT.search(text, position):
            position = len(text)
        yield text[start:position].rstrip(_PUNCTUATION)


def _joined(fields: dict[str, Any]) -> Iterator[str]:
    """The URL that a host, a path and a query make."""
    hosts = [key for key, it in fields.items() if _HOST_KEY.search(key) and _is_address(it)]
    if not hosts:
        return
    others = [(key, it) for key, it in fields.items() if key != hosts[0] and it]
    path = [_flat(it, "/").lstrip("/") for key, it in others if _PATH_KEY.search(key)]
    query = [_flat(it, "&").lstrip("?") for key, it in others if _QUERY_KEY.search(key)]
    if EXACT.search("".join([*path, *query])):
        url = "/".join([fields[hosts[0]].rstrip("/"), *path]) if path else fields[hosts[0]]
        yield f"{url}?{'&'.join(query)}" if query else url


def _is_address(value: object) -> bool:
    if not isinstance(value, str):
        return False
    text = Unescaped(value.strip()).text
    return bool(_START.match(text) or _WHOLE_HOST.fullmatch(text))


def _flat(part: object, between: str) -> str:
    if isinstance(part, dict):
        return between.join(f"{name}={value}" for name, value in part.items())
    return between.join(map(str, part)) if isinstance(part, list) else str(part)
