"""The connection to Temporal, and the names that toolrail uses there."""

import asyncio
import hashlib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Self

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from toolrail.agent import Agent
from toolrail.errors import SetupError, ToolrailError
from toolrail.internals import store_of
from toolrail.journal.store import Store
from toolrail.temporal.workflow import SILENCE, ConversationWorkflow, Job

_PATIENCE = timedelta(seconds=30)


class Scheduler:
    """Wakes conversations' workflows."""

    def __init__(self, client: Client, stores: Mapping[str, Store]) -> None:
        """`stores` has each agent's journal. It blocks."""
        self.client, self._stores = client, stores
        self._queues = {agent: _queue_name(agent, store) for agent, store in stores.items()}

    @classmethod
    async def connect(cls, address: str, agents: Iterable[Agent], namespace: str | None) -> Self:
        """TLS and keys come from Temporal's own environment variables and profile."""
        stores = _stores(agents)
        try:
            config = ClientConfig.load_client_connect_config()
            config["target_host"] = address
            config["namespace"] = namespace or config.get("namespace") or "default"
            client = await Client.connect(**config)
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request, timeout=_PATIENCE)
        except (RuntimeError, ValueError, OSError, RPCError) as error:
            raise SetupError(
                f"Temporal at {address} cannot be used. Check the address (host:port) and the namespace, "
                f"and that it is running. {error}"
            ) from None
        return await asyncio.to_thread(cls, client, stores)

    def task_queue(self, agent: str) -> str:
        return self._queues[agent]

    def workflow_id(self, agent: str, number: int) -> str:
        return f"{self._queues[agent]}/{number}"

    async def wake(self, agent: str, conversation: str, *, resume: bool = False) -> None:
        """A worker will look at the conversation after this moment."""
        await self._start(agent, conversation, start_signal="wake", start_signal_args=[resume])

    async def ensure(self, agent: str, conversation: str) -> None:
        """For sweeps: a workflow that is running, or pausing after a failure, is left alone."""
        await self._start(agent, conversation)

    async def _start(self, agent: str, conversation: str, **signal: Any) -> None:
        """A parent drives its children within its own run, so only the top conversation has a workflow."""
        number = await asyncio.to_thread(self._stores[agent].top_number, conversation)
        if number is None:  # it has been erased
            return
        try:
            await self.client.start_workflow(
                ConversationWorkflow.run,
                Job(number),
                id=self.workflow_id(agent, number),
                task_queue=self.task_queue(agent),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=SILENCE,
                rpc_timeout=_PATIENCE,
                **signal,
            )
        except RPCError as error:
            raise ToolrailError(
                f"Temporal cannot be reached ({error.status.name}). The work is stored, and a worker will "
                "do it once Temporal is back."
            ) from None


def _queue_name(agent: str, store: Store) -> str:
    """A name of its own for each agent and journal, well within the 255 characters that Temporal keeps."""
    readable = agent.encode()[:150].decode(errors="ignore")
    return f"toolrail/{readable}/{hashlib.sha256(f'{store.mark()}{agent}'.encode()).hexdigest()[:16]}"


def _stores(agents: Iterable[Agent]) -> dict[str, Store]:
    stores = {}
    for agent in agents:
        if not (store := store_of(agent)).is_postgres:
            raise SetupError(
                f"Workers share a PostgreSQL journal, but {agent.name} keeps its own in SQLite "
                f"({store.name}). Set --db or TOOLRAIL_DB to postgresql://user@host/name."
            )
        if agent.name in stores:
            raise SetupError(f"Two agents are named {agent.name!r}. Give each a name of its own.")
        stores[agent.name] = store
    return stores
