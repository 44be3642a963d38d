"""Where cache marks go. They are put on copies, so stored history never holds one."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.core.vocabulary import Block
from toolrail.errors import SetupError

_MAX_MARKS = 4
_LOOK_BACK = 20  # blocks; Bedrock counts every call and every result
_SHORT = {"type": "ephemeral"}
_LONG = {"type": "ephemeral", "ttl": "1h"}
_MARKABLE = {"image", "document", "search_result", "tool_use", "server_tool_use", "compaction"}


def is_long(holder: Mapping[str, Any]) -> bool:
    """Whether a block, a tool or a request carries a one-hour mark."""
    mark = holder.get("cache_control")
    return bool(mark and mark.get("ttl") == "1h")


def check_marks(holders: Sequence[Mapping[str, Any]]) -> None:
    """Refuses the caller's marks where the API would. `holders` are tools, system blocks, request fields."""
    marked = [holder for holder in holders if holder.get("cache_control") is not None]
    for holder in marked:
        mark = holder["cache_control"]
        valid = isinstance(mark, Mapping) and mark.get("type") == "ephemeral"
        if not valid or mark.get("ttl", "5m") not in ("5m", "1h"):
            raise SetupError(f"cache_control is {mark!r}. Use {_SHORT} or {_LONG}.")
        if holder.get("defer_loading"):
            raise SetupError(
                f"The deferred tool {holder.get('name')!r} cannot have cache_control. Remove it."
            )
    if len(marked) > _MAX_MARKS:
        raise SetupError(
            f"There are {len(marked)} cache_control marks, and the API allows {_MAX_MARKS}. "
            "Remove some: tools, system prompt and history are cached without them."
        )
    lifetimes = [is_long(holder) for holder in marked]
    if lifetimes != sorted(lifetimes, reverse=True):
        raise SetupError(
            "A cache_control mark with ttl '1h' follows a 5-minute one, which the API refuses. "
            "Put the longer ones first; the order is tools, system, request."
        )


def with_marks(
    tools: Sequence[Block], system: Sequence[Block], messages: Sequence[Block], fields: Mapping[str, Any]
) -> tuple[list[Block], list[Block], list[Block]]:
    """Spends the marks that the caller left over, the most valuable first.

    A `cache_control` among the request's `fields` goes on the last block, since Bedrock may refuse it on top.
    """
    tools, system, messages = list(tools), list(system), list(messages)
    check_marks([*tools, *system, fields])
    free = _MAX_MARKS - sum(1 for holder in (*tools, *system) if holder.get("cache_control"))
    mark = fields.get("cache_control") or _SHORT

    for end in _history_ends(messages)[:free]:
        free -= _mark_history(messages, end, mark)
    for section in (system, tools):
        if any(holder.get("cache_control") for holder in section):
            # No mark before a one-hour mark may be shorter.
            mark = _LONG if any(map(is_long, section)) else mark
        elif free:
            usable = [i for i, holder in enumerate(section) if not holder.get("defer_loading")]
            if usable:
                section[usable[-1]] = {**section[usable[-1]], "cache_control": mark}
                free -= 1
    return tools, system, messages


def _history_ends(messages: list[Block]) -> list[int]:
    """Where this request ends, and where the previous one did if that is too far back to be found."""
    last = len(messages) - 1
    blocks = 0
    for index in range(last, 0, -1):
        blocks += len(messages[index]["content"])
        if messages[index]["role"] == "assistant":
            return [last, index - 1] if blocks >= _LOOK_BACK - 1 else [last]
    return [last]


def _mark_history(messages: list[Block], end: int, mark: Mapping[str, Any]) -> bool:
    for index in range(end, -1, -1):
        content = messages[index]["content"]
        for position in reversed(range(len(content))):
            if _markable(content[position]):
                content = list(content)
                content[position] = {**content[position], "cache_control": mark}
                messages[index] = {**messages[index], "content": content}
                return True
    return False


def _markable(block: Block) -> bool:
    kind: str = block["type"]
    if kind == "text":
        return bool(block["text"].strip())
    return kind.endswith("tool_result") or kind in _MARKABLE
