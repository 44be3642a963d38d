"""Rules on names and descriptions."""

import json
import re
from collections.abc import Collection, Iterator, Sequence

from toolrail.testing.lint.findings import Finding
from toolrail.testing.lint.stems import is_english, meaning, mentions, words
from toolrail.tools import Tool
from toolrail.tools.problems import suggestion
from toolrail.tools.schemas import subschemas

MIN_WORDS = 3
"""What a description must add to its tool's name."""

_SNAKE_CASE = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_WHEN_TO_USE = re.compile(
    r"""\b(?: (?:use|call|run|try|invoke|prefer|choose)\s(?:it|this|for|to|only|if|when\w*|before|after|once)
    | (?:useful|used|meant|intended|suitable|good|best)\s(?:for|to|when|if)
    | when(?:ever)?\s(?!it\b) \w+ | (?:do\snot|don't|never)\s(?:use|call)
    | if\s(?:\w+\s){1,2}(?:asks?|wants?|needs?|requests?|says?|reports?|gives?|mentions?)
    | only\s(?:\w+\s){0,3}(?:if|after|for) | (?:before|after)\s(?:you|\w+ing)
    | for\s(?:\w+\s)?(?:questions?|requests?) | instead\sof )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_IDENTIFIER = re.compile(r"(?<![\w./@#$=<{\[-])[a-z][a-z0-9]*(?:_[a-z0-9]+)+(?![\w/@=-]|\.\w)")
_CALLED = re.compile(r"\b(?:use|using|call|calling|try|run|invoke|see|prefer)\s+[`'\"]?$", re.IGNORECASE)
_AS_TOOL = re.compile(r"\(|[`'\"]?\s+(?:tool|function)\b")
_VERBS = frozenset(
    words("add cancel check create delete fetch find get list lookup modify remove search send set update")
)


def name_style(tool: Tool) -> Iterator[Finding]:
    if not _SNAKE_CASE.fullmatch(tool.name):
        better = "_".join(words(tool.name))
        example = better if _SNAKE_CASE.fullmatch(better) else "verb_noun"
        yield Finding("name-style", (tool.name,), "The name is not snake_case.", f'Give it name="{example}".')


def description(tool: Tool, names: Collection[str], system: str) -> Iterator[Finding]:
    text = " ".join(tool.description.split())
    if len(meaning(text) - meaning(tool.name)) < MIN_WORDS:
        yield Finding(
            "vague-description",
            (tool.name,),
            "The description says little more than the name." if text else "There is no description.",
            "Say what the tool does, what it returns, and when to use it.",
        )
        return
    # Pointing to another tool is advice on the choice, and so is a system prompt that names this one.
    advised = any(mentions(text, name) for name in names if name != tool.name and "_" in name)
    if is_english(text) and not (advised or _WHEN_TO_USE.search(text) or mentions(system, tool.name)):
        yield Finding(
            "no-when-to-use",
            (tool.name,),
            "The description does not say when to use the tool.",
            'Add a sentence such as "Use it when the customer asks ...", and say when not to.',
        )


def unknown_tools(tools: Sequence[Tool], names: Collection[str], system: str) -> Iterator[Finding]:
    known = {*names, *(word for tool in tools for word in _vocabulary(tool))}
    texts: list[tuple[str, tuple[str, ...], str]] = [("The system prompt", (), system)]
    for tool in tools:
        notes = (part.get("description", "") for part in subschemas(tool.input_schema))
        texts.append((f"The description of {tool.name}", (tool.name,), "\n".join([tool.description, *notes])))
    for place, owner, text in texts:
        for name in dict.fromkeys(_tool_like(text)):
            if name not in known:
                yield Finding(
                    "unknown-tool",
                    (*owner, name),
                    f"{place} names {name}, but the agent has no such tool{suggestion(name, names)}.",
                    "Correct the name, add the tool, or take the sentence out.",
                )


def _tool_like(text: str) -> Iterator[str]:
    """Most snake_case words in a description are fields or values, so one needs a further sign."""
    for match in _IDENTIFIER.finditer(text):
        before = text[max(match.start() - 20, 0) : match.start()]
        quoted = before.endswith(("'", '"'))
        if _AS_TOOL.match(text, match.end()) or (
            not quoted and (_CALLED.search(before) or match[0].partition("_")[0] in _VERBS)
        ):
            yield match[0]


def _vocabulary(tool: Tool) -> Iterator[str]:
    """The fields and values that its schemas declare."""
    for schema in (tool.input_schema, tool.output_schema or {}):
        for part in subschemas(schema):
            yield from part.get("properties", {})
            values = [part.get(key) for key in ("enum", "const", "default", "examples")]
            yield from _IDENTIFIER.findall(json.dumps(values))
