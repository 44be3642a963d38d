"""What an agent works with: its settings, its client, its prices and its tools as they are now."""

from collections.abc import Iterator, Sequence
from typing import Any

from toolrail.claude import Claude, Prices
from toolrail.config import delegates
from toolrail.config.catalogue import Catalogue
from toolrail.config.settings import Settings, ToolSource
from toolrail.core.state import Header
from toolrail.errors import SetupError
from toolrail.privacy import Redactor
from toolrail.privacy.scrubbing import OpenVault
from toolrail.privacy.vault import Vault
from toolrail.rules.book import RuleBook
from toolrail.rules.quotas import Quota
from toolrail.tools import Tool
from toolrail.tools.threads import check_host


class Kit:
    """One agent's working parts. Making it checks the tools, and opens nothing."""

    def __init__(self, settings: Settings, *, is_child: bool = False) -> None:
        self.settings = settings
        self._children = {name: Kit(it, is_child=True) for name, it in delegates.children(settings)}
        self._shares_quotas = is_child or bool(self._children)
        self.claude = settings.client if isinstance(settings.client, Claude) else Claude(settings.client)
        self.prices = Prices(settings.prices)
        self._redactor = Redactor() if settings.redact is True else settings.own_redactor
        self._sources = [item for item in settings.tools if isinstance(item, ToolSource)]
        self._own: list[Any] = [item for item in settings.tools if not isinstance(item, ToolSource | dict)]
        self.catalogue = Catalogue(settings, self._redactor, self._own)
        self.rules = self._rule_book(self._own, complete=not self._sources)
        if not self._sources:
            _ = self.catalogue.pinned  # refuses a wrong name now, not in the first run

    async def refresh(self) -> Catalogue:
        """Asks the sources for their tools, and returns the catalogue with those."""
        for child in self._children.values():
            await child.refresh()
        check_host()
        if self._sources:
            tools = self._own + [tool for source in self._sources for tool in await source.tools()]
            if tools != self.catalogue.routable:
                catalogue = Catalogue(self.settings, self._redactor, tools)
                self.rules = self._rule_book(tools, complete=True)
                self.catalogue = catalogue
        return self.catalogue

    def of(self, header: Header) -> "Kit":
        """The kit of the agent that a conversation is with: this one, or one that it uses as a tool."""
        if (kit := self._find(header)) is None:
            raise SetupError(f"{self.settings.name} no longer has the agent {header.delegate} as a tool.")
        return kit

    def family(self, path: str = "") -> Iterator[tuple[str, "Kit"]]:
        """This kit and those of the agents that it uses, by the names of the tools that lead to them."""
        yield path, self
        for name, child in self._children.items():
            yield from child.family(f"{path}/{name}".lstrip("/"))

    def new_vault(self, header: Header) -> Vault:
        kit = self._find(header) or self
        if kit._redactor is None:
            return OpenVault()
        return Vault(kit._redactor, header.salt, kit.catalogue.public)

    async def aclose(self) -> None:
        for source in self._sources:
            await source.aclose()
        for child in self._children.values():
            await child.aclose()
        await self.claude.aclose()

    def _find(self, header: Header) -> "Kit | None":
        kit: Kit | None = self
        for name in header.delegate.split("/") if header.delegate else ():
            kit = kit._children.get(name) if kit else None
        return kit

    def _rule_book(self, tools: Sequence[Tool], *, complete: bool) -> RuleBook:
        rules = self.settings.rules
        if self._shares_quotas:  # a quota may then be meant for another agent's tools alone
            RuleBook([rule for rule in rules if not isinstance(rule, Quota)], tools, complete=complete)
        return RuleBook(rules, tools, complete=complete and not self._shares_quotas)
