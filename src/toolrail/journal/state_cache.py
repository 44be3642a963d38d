"""The states of recent conversations, so that the next message does not fold a long one again."""

import threading
from collections import OrderedDict

from toolrail.core.state import Header, State

KEPT = 64


class StateCache:
    """Holds the states of the conversations that were driven last."""

    def __init__(self) -> None:
        self._states: OrderedDict[tuple[str, str], State] = OrderedDict()
        self._guard = threading.Lock()

    def take(self, header: Header) -> State:
        """The salt tells a conversation from another of the same id, in a journal that was replaced."""
        with self._guard:
            state = self._states.pop((header.id, header.salt), None)
        return state if state and state.seq <= header.seq else State()

    def keep(self, header: Header, state: State) -> None:
        """The state is all committed, and its driver is done with it."""
        with self._guard:
            self._states[header.id, header.salt] = state
            if len(self._states) > KEPT:
                self._states.popitem(last=False)
