"""Markdown as Telegram messages.

The result is plain text with a list of styled ranges. Telegram parses none of it, so no text can break a
message or smuggle markup into it. A link shows its address, so that none can hide where it leads.
"""

from collections.abc import Iterator
from typing import NamedTuple

from markdown_it.tree import SyntaxTreeNode

from toolrail.views import markdown

MAX_LENGTH = 4096
"""Of one message, in UTF-16 code units, as Telegram counts its ranges."""
MAX_STYLES = 100

_STYLE_OF = {
    "strong": "bold",
    "heading": "bold",
    "th": "bold",
    "em": "italic",
    "s": "strikethrough",
    "code_inline": "code",
    "fence": "pre",
    "code_block": "pre",
}


class Style(NamedTuple):
    """A range of a text, and the type of Telegram's entity for it."""

    type: str
    start: int
    end: int


class Piece(NamedTuple):
    """One message. Its styles count UTF-16 code units."""

    text: str
    styles: list[Style]


def from_markdown(text: str) -> list[Piece]:
    page = _Page()
    try:
        page.blocks(SyntaxTreeNode(markdown.parse(text)), "", "\n\n")
    except RecursionError:  # styles within styles, hundreds deep
        return from_plain(text)
    return list(_split(page.text, page.styles)) or from_plain(text)


def from_plain(text: str) -> list[Piece]:
    return list(_split(text, []))


class _Page:
    """The text and the styles of a Markdown tree, as they are written out."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._length = 0
        self.styles: list[Style] = []

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def blocks(self, parent: SyntaxTreeNode, indent: str, gap: str) -> None:
        for number, node in enumerate(parent.children):
            if number:
                self._write(gap + indent)
            self._node(node, indent)

    def _write(self, text: str) -> None:
        self._parts.append(text)
        self._length += len(text)

    def _node(self, node: SyntaxTreeNode, indent: str) -> None:
        start = self._length
        match node.type:
            case "bullet_list" | "ordered_list":
                self.blocks(node, indent, "\n")
            case "list_item":
                self._write(f"{node.info}. " if node.info else "• ")
                self.blocks(node, f"{indent}   ", "\n")
            case "blockquote":
                self._write("> ")
                self.blocks(node, f"{indent}> ", "\n")
            case "softbreak" | "hardbreak":
                self._write(f"\n{indent}")
            case "table":
                self._table(node, indent)
            case "hr":
                self._write("———")
            case "text" | "code_inline" | "fence" | "code_block":
                self._write(node.content.removesuffix("\n"))
            case _:
                for child in node.children:
                    self._node(child, indent)
                if node.type == "link" and node.markup != "autolink":
                    self._write(f" ({node.attrs['href']})")
        if node.type in _STYLE_OF:
            self.styles.append(Style(_STYLE_OF[node.type], start, self._length))

    def _table(self, table: SyntaxTreeNode, indent: str) -> None:
        """Telegram has no tables, and a phone no room for columns. Each row becomes a labelled paragraph."""
        head, *rows = (row.children for section in table.children for row in section.children)
        for number, row in enumerate(rows or [head]):
            gap = f"\n\n{indent}" if number else ""
            for label, cell in zip(head, row, strict=True):
                if not cell.children[0].content:
                    continue
                self._write(gap)
                if rows and label.children[0].content:
                    self._node(label, indent)
                    self._write(": ")
                self._node(cell, indent)
                gap = f"\n{indent}"


def _split(text: str, styles: list[Style]) -> Iterator[Piece]:
    start = 0
    while start < len(text):
        end = _end_of_piece(text, start)
        if piece := text[start:end].rstrip():
            yield Piece(piece, _within(piece, start, styles))
        start = end


def _end_of_piece(text: str, start: int) -> int:
    """As late as fits: after a paragraph, else a line, else a word, unless that wastes half the message."""
    room = (
        text[start : start + MAX_LENGTH].encode("utf-16-le")[: 2 * MAX_LENGTH].decode("utf-16-le", "ignore")
    )
    if start + len(room) < len(text):
        for gap in ("\n\n", "\n", " "):
            if (found := room.rfind(gap, len(room) // 2)) >= 0:
                return start + found + len(gap)
    return start + len(room)


def _within(piece: str, offset: int, styles: list[Style]) -> list[Style]:
    clipped = (
        Style(type, max(start - offset, 0), min(end - offset, len(piece))) for type, start, end in styles
    )
    kept = sorted((it for it in clipped if it.start < it.end), key=lambda it: (it.start, -it.end))
    return [Style(type, _units(piece[:start]), _units(piece[:end])) for type, start, end in kept[:MAX_STYLES]]


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
