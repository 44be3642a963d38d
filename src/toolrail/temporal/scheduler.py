"""The connection to Temporal, and the names that toolrail uses there."""

import hashlib
import json
from collections.abc import Iterable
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
from toolrail.temporal.workflow import SILENCE, ConversationWorkflow, Job

_PATIENCE = timedelta(seconds=30)


class Scheduler:
    """Wakes conversations' workflows."""

    def __init__(self, client: Client) -> None:
        self.client = client

    @classmethod
    async def connect(cls, address: str, agents: Iterable[Agent], namespace: str | None) -> Self:
        """TLS and keys come from Temporal's own environment variables and profile."""
        _check(agents)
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
        return cls(client)

    async def wake(self, agent: str, conversation: str, *, resume: bool = False) -> None:
        """A worker will look at the conversation after this moment."""
        await self._start(agent, conversation, start_signal="wake", start_signal_args=[resume])

    async def ensure(self, agent: str, conversation: str) -> None:
        """For sweeps: a workflow that is running, or pausing after a failure, is left alone."""
        await self._start(agent, conversation)

    async def _start(self, agent: str, conversation: str, **signal: Any) -> None:
        try:
            await self.client.start_workflow(
                ConversationWorkflow.run,
                Job(conversation),
                id=workflow_id(agent, conversation),
                task_queue=task_queue(agent),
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


def task_queue(agent: str) -> str:
    return _name(agent)


def workflow_id(agent: str, conversation: str) -> str:
    return _name(agent, conversation)


def _name(*parts: str) -> str:
    """Readable, and unique although a part may hold a slash and Temporal's SQL stores keep 255 characters."""
    readable = "/".join(("toolrail", *parts)).encode()[:150].decode(errors="ignore")
    return f"{readable}/{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]}"


def _check(agents: Iterable[Agent]) -> None:
    names = set()
    for agent in agents:
        if not (store := store_of(agent)).is_postgres:
            raise SetupError(
                f"Workers share a PostgreSQL journal, but {agent.name} keeps its own in SQLite "
                f"({store.name}). Set --db or TOOLRAIL_DB to postgresql://user@host/name."
            )
        if agent.name in names:
            raise SetupError(f"Two agents are named {agent.name!r}. Give each a name of its own.")
        names.add(agent.name)
