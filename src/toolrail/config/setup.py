"""What an agent works with: its settings, its client, its prices and its tools as they are now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from toolrail.claude import Claude, Prices
from toolrail.config import delegates
from toolrail.config.catalogue import Catalogue
from toolrail.config.settings import Settings, ToolSource
from toolrail.core.state import Header
from toolrail.privacy import Redactor
from toolrail.privacy.scrubbing import OpenVault
from toolrail.privacy.vault import Vault
from toolrail.rules import Rule
from toolrail.rules.book import Pools, RuleBook, check_names
from toolrail.tools import Tool
from toolrail.tools.threads import check_host


class Setup:
    """One agent's working parts. Making it checks the tools, and opens nothing."""

    def __init__(self, settings: Settings, parent: "Setup | None" = None) -> None:
        self.settings = settings
        self.lineage: list[Setup] = [*(parent.lineage if parent else ()), self]
        """The agents from the one that the user talks to down to this one. The checks of all hold here."""
        self._children = {name: Setup(it, self) for name, it in delegates.children(settings)}
        self.claude = settings.client if isinstance(settings.client, Claude) else Claude(settings.client)
        self.prices = Prices(settings.prices)
        self._redactor = Redactor() if settings.redact is True else settings.own_redactor
        self._sources = [item for item in settings.tools if isinstance(item, ToolSource)]
        self._own: list[Any] = [item for item in settings.tools if not isinstance(item, ToolSource | dict)]
        self.catalogue = Catalogue(settings, self._redactor, self._own)
        self.rules = self._rule_book(self._own)
        self._pools: Pools | None = None
        self._checked: list[Tool] | None = None
        if parent is None and not any(setup._sources for _, setup in self.family()):
            self._check_rules()
        if not self._sources:
            _ = self.catalogue.pinned  # refuses a wrong name now, not in the first run

    async def refresh(self) -> Catalogue:
        """Asks the sources for their tools, and returns the catalogue with those."""
        check_host()
        setups = [setup for _, setup in self.family() if setup._sources]
        for setup in setups:
            await setup._ask_sources()
        if setups and self._checked != self._family_tools():
            self._check_rules()
        return self.catalogue

    def of(self, header: Header) -> "Setup":
        """The setup of the agent that a conversation is with: this one, or one that it uses as a tool.

        An agent that a deployment has renamed or removed gets one with no tools, so that what waits in its
        conversation comes to a visible end.
        """
        setup = self
        for name in header.delegate.split("/") if header.delegate else ():
            setup = setup._children.get(name) or setup._without_tools
        return setup

    def owner_of(self, rule: Rule) -> "Setup":
        """The agent that was given a rule, whose `deps` that rule expects."""
        return next((setup for setup in self.lineage if rule.origin in setup.settings.rules), self)

    def pools(self) -> Pools:
        top = self.lineage[0]
        books = [setup.rules for _, setup in top.family()]
        if top._pools is None or top._pools.books != books:
            top._pools = Pools(books)
        return top._pools

    def family(self, path: str = "") -> Iterator[tuple[str, "Setup"]]:
        """This setup and those of the agents that it uses, by the names of the tools that lead to them."""
        yield path, self
        for name, child in self._children.items():
            yield from child.family(f"{path}/{name}".lstrip("/"))

    def new_vault(self, header: Header) -> Vault:
        setup = self.of(header)
        if setup._redactor is None:
            return OpenVault()
        return Vault(setup._redactor, header.salt, setup.catalogue.public)

    async def aclose(self) -> None:
        for source in self._sources:
            await source.aclose()
        for child in self._children.values():
            await child.aclose()
        await self.claude.aclose()

    @cached_property
    def _without_tools(self) -> "Setup":
        bare = replace(self.settings, tools=(), router=None, guards=(), rules=(), client=self.claude)
        return Setup(bare, self)

    async def _ask_sources(self) -> None:
        tools = self._own + [tool for source in self._sources for tool in await source.tools()]
        if tools != self.catalogue.routable:
            catalogue = Catalogue(self.settings, self._redactor, tools)
            self.rules = self._rule_book(tools)
            self.catalogue = catalogue

    def _rule_book(self, tools: Sequence[Tool]) -> RuleBook:
        return RuleBook([rule for setup in reversed(self.lineage) for rule in setup.settings.rules], tools)

    def _family_tools(self) -> list[Tool]:
        return [tool for _, setup in self.family() for tool in setup.catalogue.routable]

    def _check_rules(self) -> None:
        """Refuses a rule that names what no agent here has. All tools must be known by now."""
        known = self._family_tools()
        for _, setup in self.family():
            check_names(setup.settings.rules, setup._family_tools(), known)
        self._checked = known
