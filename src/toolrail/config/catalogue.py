"""An agent's tools as of now, and the prefix of a request: system prompt and definitions."""

import hashlib
import json
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from toolrail.claude import check_settings, input_bound, input_estimate
from toolrail.claude.caching import is_long
from toolrail.config.settings import Settings
from toolrail.core import prompts
from toolrail.core.transcript import text_block
from toolrail.core.vocabulary import Block
from toolrail.errors import SetupError
from toolrail.privacy import Redactor
from toolrail.privacy.vault import PLACEHOLDER, public_values
from toolrail.routing import LocalRouter, ToolIndex
from toolrail.routing.search import search_tool
from toolrail.tools import Tool, to_json, unknown_tool, wire_definitions
from toolrail.tools.predefined import refuse_if_client_run


class Prefix(NamedTuple):
    """The system prompt and the tool definitions, with which every request begins."""

    system: list[Block]
    tools: list[Block]
    digest: str
    size: int
    """An upper bound on its tokens, without the deferred tools."""
    likely: int
    """An estimate of the same."""

    def body(self) -> str:
        return json.dumps({"system": self.system, "tools": self.tools})


class Catalogue:
    """The tools that an agent has just now, and the prefixes that offer them."""

    def __init__(self, settings: Settings, redactor: Redactor | None, tools: Sequence[Tool]) -> None:
        router = settings.router
        self.router = LocalRouter(index=router) if isinstance(router, ToolIndex) else router
        self.routable = list(tools)
        self.search = search_tool(self.find) if self.router else None
        every = [*([self.search] if self.search else []), *tools]
        self.placeholder = PLACEHOLDER if redactor else None
        self.definitions = {d["name"]: d for d in wire_definitions(every, placeholder=self.placeholder)}
        self.tools = {tool.name: tool for tool in every}
        self.server_tools = [
            _server_tool(item, self.tools) for item in settings.tools if isinstance(item, dict)
        ]
        self._system: list[Block] = [*to_json(settings.system_blocks), text_block(prompts.NOTICES)]
        if redactor:
            self._system.append(text_block(prompts.PLACEHOLDERS))
        self.prefix = lru_cache(maxsize=64)(self._prefix)
        check_settings(
            settings.model,
            system=self._system,
            tools=self.prefix(None, False).tools,
            effort=settings.effort,
            max_tokens=settings.max_tokens,
            extra=settings.request,
        )
        texts = [*(block["text"] for block in self._system), *(tool.description for tool in tools)]
        texts += [json.dumps(tool.input_schema, ensure_ascii=False).replace("\\n", " ") for tool in tools]
        self.public = public_values(redactor, texts) if redactor else frozenset[str]()

    @cached_property
    def index(self) -> ToolIndex:
        """Building it may load a model, so the first use belongs in a thread."""
        if isinstance(self.router, LocalRouter):
            return self.router.index or ToolIndex(self.routable, self.router.embeddings)
        return ToolIndex(self.routable)

    def find(self, query: str, k: int) -> list[str]:
        """Tools that the query names, or else the best matches."""
        words_used = set(query.replace(",", " ").split())
        if words_used and words_used <= self.tools.keys():
            return [tool.name for tool in self.routable if tool.name in words_used]
        return [tool.name for tool in self.index.search(query, k) if tool.name in self.tools]

    @cached_property
    def pinned(self) -> list[str]:
        if self.router is None or self.search is None:
            return []
        for name in self.router.pinned:
            if name not in self.tools:
                raise SetupError(
                    f"The router pins a tool that the agent lacks. {unknown_tool(name, self.tools)}"
                )
        return [self.search.name, *self.router.pinned]

    def in_order(self, names: Collection[str]) -> list[str]:
        return [name for name in self.tools if name in names]

    def _prefix(self, loaded: tuple[str, ...] | None, deferred: bool) -> Prefix:
        """With `loaded`, the other tools are deferred or left out."""
        shown = [d for name, d in self.definitions.items() if loaded is None or name in loaded]
        tools = sorted(shown + self.server_tools, key=self._position)
        size, likely = input_bound([self._system, tools]), input_estimate([self._system, tools])
        if loaded is not None and deferred:
            tools += [
                _deferred(self.definitions[name]) for name in sorted(self.definitions.keys() - set(loaded))
            ]
        digest = hashlib.sha256(json.dumps([self._system, tools]).encode()).hexdigest()[:32]
        return Prefix(self._system, tools, digest, size, likely)

    def _position(self, definition: Block) -> tuple[bool, bool, bool, str]:
        """An order that does not depend on how the tools were listed, so that the cache outlasts a restart.

        Tools that a router always offers, and server tools, follow the rest. So does a tool with a cache
        mark, to cover the others, and the API wants long-lived marks first.
        """
        name = definition.get("name") or json.dumps(definition)
        is_standing = "input_schema" not in definition or bool(self.router and name in self.router.pinned)
        return bool(definition.get("cache_control")), not is_long(definition), is_standing, name


def _deferred(definition: Block) -> Block:
    return {
        **{key: value for key, value in definition.items() if key != "cache_control"},
        "defer_loading": True,
    }


def _server_tool(definition: Block, taken: Collection[str]) -> Block:
    refuse_if_client_run(definition)
    if definition.get("type") in (None, "custom"):
        raise SetupError(
            f"The dict for {definition.get('name')!r} is not a server tool, and has no handler. "
            "Wrap it: Tool.from_schema(definition, handler, effect=...)."
        )
    if definition.get("name") in taken:
        raise SetupError(
            f"Two tools are named {definition['name']!r}. Rename yours with tool.replace(name=...)."
        )
    return dict(to_json(definition))
