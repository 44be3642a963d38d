"""What an agent works with: its settings, its client, its prices and its tools as they are now."""

from typing import Any

from toolrail.claude import Claude, Prices
from toolrail.config.catalogue import Catalogue
from toolrail.config.settings import Settings, ToolSource
from toolrail.core.state import Header
from toolrail.privacy import Redactor
from toolrail.privacy.scrubbing import OpenVault
from toolrail.privacy.vault import Vault
from toolrail.rules.book import RuleBook


class Kit:
    """One agent's working parts. Making it checks the tools, and opens nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.claude = settings.client if isinstance(settings.client, Claude) else Claude(settings.client)
        self.prices = Prices(settings.prices)
        self._redactor = Redactor() if settings.redact is True else settings.own_redactor
        self._sources = [item for item in settings.tools if isinstance(item, ToolSource)]
        self._own: list[Any] = [item for item in settings.tools if not isinstance(item, ToolSource | dict)]
        self.catalogue = Catalogue(settings, self._redactor, self._own)
        self.rules = RuleBook(settings.rules, self.catalogue.routable, complete=not self._sources)
        if not self._sources:
            _ = self.catalogue.pinned  # refuses a wrong name now, not in the first run

    async def refresh(self) -> Catalogue:
        """Asks the sources for their tools, and returns the catalogue with those."""
        if self._sources:
            tools = self._own + [tool for source in self._sources for tool in await source.tools()]
            if tools != self.catalogue.routable:
                catalogue = Catalogue(self.settings, self._redactor, tools)
                self.rules = RuleBook(self.settings.rules, tools, complete=True)
                self.catalogue = catalogue
        return self.catalogue

    def new_vault(self, header: Header) -> Vault:
        if self._redactor is None:
            return OpenVault()
        return Vault(self._redactor, header.salt, self.catalogue.public)

    async def aclose(self) -> None:
        for source in self._sources:
            await source.aclose()
        await self.claude.aclose()
