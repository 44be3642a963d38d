"""Reads Claude's Markdown, for Telegram and the console alike.

Nothing that a customer needs may be taken for markup. So the values in a `Filled` text are put in only after
parsing, and asterisks that multiply or mask are text.
"""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from toolrail.privacy.placeholders import Filled

_LITERAL_STARS = re.compile(
    r"""
      (?<=[^\W_]|[)\]%$€£"”″]) \* (?=[^\W_]|[($€£])    # 80*30*200, (a+b)*c
    | (?<=[A-Za-z0-9]) \*+ (?=[A-Za-z0-9@])            # 2**8, k***@example.org; Japanese has bold in mid-text
    | (?<![^\s(]) \*{2,} (?:[-/.)]\ ?\*{2,})+          # **/**/1990
    | \*{3,} (?=[0-9]) | \*{4,}                        # ***1111
    | (?<=\b[^\W\d]) \*{3,}                            # M***
    """,
    re.VERBOSE,
)
_MARKUP = re.compile(
    r"""
      [\\`*\[\]<>~|$] | (?<![^\W_])_ | _(?![^\W_]) | &(?=\#?\w+;)
    | ^[-+=\#] | (?<=[0-9])[.)](?=\s)                  # a heading or a list
    | :(?=//) | (?<=www)\.                             # a bare link
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)


def _asterisks(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] != "*" or not (stars := _LITERAL_STARS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += stars[0]
    state.pos = stars.end()
    return True


class _Parser(MarkdownIt):
    """Takes links to the web and to mail only."""

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


# A reference's definition is never shown, and Claude lists its sources in that form.
_parser = _Parser("js-default", {"html": False, "breaks": True}).disable("reference")
_parser.inline.ruler.before("emphasis", "asterisks", _asterisks)


def parse(text: str) -> list[Token]:
    """The text's tokens. They hold no HTML, and an image is only a link, so showing them loads nothing."""
    parts = _parts(text)
    mark = f"x{secrets.token_hex(8)}x"  # a word that no text can hold
    stand_in = re.compile(f"{mark}([0-9]+)x")

    def filled(piece: str) -> str:
        return stand_in.sub(lambda found: parts[int(found[1])], piece)

    tokens = _parser.parse("".join(f"{mark}{n}x" if n % 2 else part for n, part in enumerate(parts)))
    for block in tokens:
        block.children = block.children and list(_images_as_links(block.children))
        for token in (block, *(block.children or ())):
            token.content, token.info = filled(token.content), filled(token.info)
            token.attrs = {name: filled(str(value)) for name, value in token.attrs.items()}
    return tokens


def shortened(text: str, length: int) -> str:
    """The beginning of a long text, which still knows where its values are."""
    if len(text) <= length:
        return text
    kept = []
    for part in _parts(text):
        kept.append(part[:length])
        length -= len(kept[-1])
        if not length:
            break
    return Filled([*kept, "…"])


def _parts(text: str) -> Sequence[str]:
    return text.parts if isinstance(text, Filled) else [text]


def as_html(tokens: list[Token]) -> str:
    html: str = _parser.renderer.render(tokens, _parser.options, {})
    return html


def _images_as_links(tokens: Iterable[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.type == "image":
            yield Token("link_open", "a", 1, attrs={"href": token.attrs["src"]})
            yield from _images_as_links(token.children or ())
            yield Token("link_close", "a", -1)
        elif token.type == "text_special":  # an escape in an image's text, which the parser leaves unjoined
            yield token.copy(type="text")
        else:
            yield token


def escaped(text: str) -> str:
    """Markdown that shows just this text, for a client that renders whatever it is given."""
    return _MARKUP.sub(r"\\\g<0>", re.sub(r"(?m)^[ \t]+", "", text))
