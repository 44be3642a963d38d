"""What the application's own code is told about a conversation."""

from dataclasses import dataclass
from typing import Any

from toolrail.core.state import Call, Header, State
from toolrail.privacy.vault import Vault
from toolrail.tools import Context


@dataclass(kw_only=True)
class Scene:
    """A conversation as tools and guards meet it, in a run or while a reviewer's edit is checked."""

    header: Header
    state: State
    vault: Vault
    deps: Any

    def context(self, call: Call, **more: Any) -> Context:
        return Context(
            user=self.header.user,
            conversation=self.header.id,
            idempotency_key=call.key,
            deps=self.deps,
            **more,
        )
