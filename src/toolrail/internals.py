"""What the service, the MCP server, workers, the commands and the test kit may use of an agent.

None of it is part of the public interface.
"""

from toolrail.agent import Agent
from toolrail.config.catalogue import Catalogue
from toolrail.config.settings import Settings
from toolrail.journal.store import Store
from toolrail.rules.book import RuleBook
from toolrail.runtime.drivers import Scheduler
from toolrail.runtime.runtime import Runtime


def settings_of(agent: Agent) -> Settings:
    return host(agent).settings


async def catalogue_of(agent: Agent) -> Catalogue:
    return await host(agent).catalogue()


async def rules_of(agent: Agent) -> RuleBook:
    return await host(agent).rules()


def store_of(agent: Agent) -> Store:
    """The agent's journal, read by the agent's own rules for personal data."""
    return host(agent).store


def host(agent: Agent, scheduler: Scheduler | None = None) -> Runtime:
    """The ways into the agent's conversations, for code that drives them.

    With a `scheduler` it is a runtime of the caller's own, which takes no locks. Close it afterwards.
    """
    return agent._runtime if scheduler is None else Runtime(agent._runtime.settings, scheduler)
