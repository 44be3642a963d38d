"""YAML and JSON as values, with the line of each.

Only what JSON would read as a number, a boolean or null is one. So `no`, `on`, `088412`, `12:30` and
`2026-01-31` stay text, as their writer meant.
"""

import json
import re
from typing import Any

import yaml

from toolrail.display import clean_text
from toolrail.testing.cases.model import Mistake, Where

MAX_DEPTH = 40
MAX_VALUES = 200_000
"""With aliases expanded."""

Lines = dict[Where, int]

NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_TEXT_KEYS = ("name", "user", "messages", "must_say", "must_not_say")
_UNTAGGED = "?"
_CURLY_QUOTES = tuple("“”„‘’‚«»")


class Unreadable(Mistake):
    def __init__(self, line: int, message: str) -> None:
        super().__init__((), message)
        self.line = line


def read_yaml(text: str) -> tuple[Any, Lines]:
    try:
        root = yaml.compose(text, _Composer)
    except yaml.MarkedYAMLError as error:
        # An open quote or bracket is noticed far below the place where it was opened.
        opened = error.context_mark if re.search("quoted|flow|simple key", error.context or "") else None
        mark = opened or error.problem_mark
        line = mark.line + 1 if mark else 1
        if odd := re.search(r"(?m)^ *(- )?(\w+:|-)?\xa0", text):
            line = text.count("\n", 0, odd.end()) + 1
            raise Unreadable(line, "YAML needs plain spaces, and this line has a no-break space.") from None
        raise Unreadable(
            line,
            f"This is not valid YAML: {', '.join(filter(None, [error.context, error.problem]))}. "
            "Indent with spaces, and put quotes round a text that holds punctuation.",
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Unreadable(line, f"Remove the control character U+{error.character:04X}.") from None
    reader = _Reader(text)
    return root and reader.value(root, ()), reader.lines


def read_json(text: str) -> tuple[Any, Lines]:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        advice = "It is one list, with no comments, code fence or comma after a last item."
        raise Unreadable(error.lineno, f"This is not valid JSON ({error.msg}). {advice}") from None
    except RecursionError:
        raise Unreadable(1, f"Values are nested more than {MAX_DEPTH} deep.") from None
    # Without tabs, and in ASCII, JSON is YAML, whose parser knows the lines and sees repeated keys.
    return read_yaml(re.sub("[^\n -~]", lambda m: " " if m[0] == "\t" else json.dumps(m[0])[1:-1], text))


def write_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


class _Composer(yaml.BaseLoader):
    depth = 0
    in_plain_text = False

    def scan_plain(self) -> Any:
        self.in_plain_text = True
        token = super().scan_plain()
        self.in_plain_text = False
        return token

    def peek(self, index: int = 0) -> str:
        """YAML 1.2 allows `[Where is it?]`, but PyYAML ends the text at the question mark if it sees it."""
        character: str = super().peek(index)
        return "x" if character == "?" and self.in_plain_text else character

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unreadable(self.line + 1, f"Values are nested more than {MAX_DEPTH} deep.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _UNTAGGED


class _Reader:
    def __init__(self, text: str) -> None:
        self.lines: Lines = {}
        self._text = text
        self._count = 0

    def value(self, node: yaml.Node, where: Where, depth: int = 0) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise _at(node, f"With its aliases, this passes {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if node.tag != _UNTAGGED:
            raise _at(node, "Tags are not read. Put quotes round a text that begins with `!`.")
        self.lines.setdefault(where, node.start_mark.line + 1)
        if isinstance(node, yaml.CollectionNode) and node.flow_style:
            self._refuse_split_numbers(node, where)
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, where)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where, depth)
        if where[1:] == ("messages",) and node.flow_style and sum(map(_is_bare, node.value)) > 1:  # type: ignore[attr-defined]
            raise _at(node, "Between brackets, a comma ends a message. Put quotes round each message.")
        return [self.value(item, (*where, index), depth + 1) for index, item in enumerate(node.value)]

    def _refuse_split_numbers(self, node: yaml.CollectionNode, where: Where) -> None:
        """Between brackets a comma ends a value, so `19,90` is two. Only a list of numbers can mean that."""
        is_mapping = isinstance(node, yaml.MappingNode)
        if not is_mapping and not _holds_text(where) and all(_is_number(item) for item in node.value):
            return
        for item in (pair[1] for pair in node.value) if is_mapping else node.value:
            end = item.end_mark.index
            if _is_bare(item) and re.match(r"\d,\d", self._text[end - 1 : end + 2]):
                raise _at(
                    item,
                    "Between brackets, a comma ends a value, so it splits this number. Put quotes round a "
                    "text, write a number as 1249.90, or put a space after the comma.",
                )

    def _mapping(self, node: yaml.MappingNode, where: Where, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        shared: list[Any] = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _at(key, "A key must be a word. Put quotes round a text that begins with a bracket.")
            if key.value == "<<" and _is_bare(key):
                aliases = value.value if isinstance(value, yaml.SequenceNode) else [value]
                shared += [self.value(alias, where, depth + 1) for alias in aliases]
                continue
            if (name := clean_text(key.value)) in own:
                raise _at(key, f"The key {json.dumps(name[:60])} is repeated. Does a new case lack its `- `?")
            self.lines[(*where, name)] = key.start_mark.line + 1
            own[name] = self.value(value, (*where, name), depth + 1)
        for defaults in shared:
            if not isinstance(defaults, dict):
                raise _at(node, "`<<` takes the alias of a mapping, or a list of them.")
            own = {**defaults, **own}
        return own

    def _scalar(self, node: yaml.ScalarNode, where: Where) -> Any:
        text = clean_text(node.value)
        if not _is_bare(node):
            return text
        if re.match(r" #[^\s#]", self._text[node.end_mark.index : node.end_mark.index + 3]):
            raise _at(node, "` #` begins a comment. Put quotes round the text, or a space after the #.")
        if text.startswith(_CURLY_QUOTES) and where[1:2] not in (("messages",), ("name",)):
            raise _at(
                node, f'YAML takes {text[0]} for a part of the text. Use straight quotes, as in "text".'
            )
        if _holds_text(where) and text.lower() not in ("", "~", "null"):
            return text
        return json.loads(text) if NUMBER.fullmatch(text) else _WORDS.get(text.lower(), text)


def _holds_text(where: Where) -> bool:
    """There `19.90` and `true` are text as well, spelt as they were written."""
    match where:
        case (_, key) | (_, key, int()):
            return key in _TEXT_KEYS
        case (_, "messages", *rest):
            return rest[-1] == "content" and len(rest) <= 2
        case (_, "mocks", _, "error" | "crash") | (_, "mocks", _, int(), "error" | "crash"):
            return True
    return where[-1:] == ("$contains",)


def _is_bare(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _is_number(node: yaml.Node) -> bool:
    return _is_bare(node) and bool(NUMBER.fullmatch(node.value))


def _at(node: yaml.Node, message: str) -> Unreadable:
    return Unreadable(node.start_mark.line + 1, message)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # The dumper quotes what YAML 1.1 would misread; this adds what our own reader would.
        style = (
            '"'
            if text.isdigit()
            or NUMBER.fullmatch(text)
            or text.lower() in _WORDS
            or not text.isprintable()
            or text.startswith(_CURLY_QUOTES)
            else None
        )
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
