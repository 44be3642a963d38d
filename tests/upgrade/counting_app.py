"""An application with every kind of count. As a program, the last release runs it and uses up each bound."""

from typing import Annotated

from toolrail import Agent, Tool, tool
from toolrail.privacy import Personal
from toolrail.rules import Once, Total
from toolrail.testing import Call, FakeClaude


def pay(
    order: str = "",
    euros: int = 0,
    card: str = "",
    fee: Annotated[str, Personal("fee")] = "0",
    items: tuple[str, ...] = (),
) -> str:
    """Pays."""
    return "paid"


def rules(agent=""):
    """By their tools' names."""
    totals = {f"per_{per}": Total("euros", at_most=100, per=per) for per in ("user", "agent", "order")}
    return {
        "once": Once("order"),
        "named": Once("order", name=f"{agent} repeats"),
        "shared": Once("order"),
        "pair": Once("order", "items"),
        "card": Once("card"),
        "named_total": Total("euros", at_most=100, name=f"{agent} ceiling"),
        "masked": Total("fee", at_most=100),
        "per_nothing": Total("euros", at_most=100, per="items"),
        "per_conversation": Total("euros", at_most=100, per="conversation"),
        **totals,
    }


ARGUMENTS = {"euros": 60, "fee": "60.000", "card": "4111 1111 1111 1111"}
replies = []


def deploy(name, renamed=(), **settings):
    """The tools in `renamed` have a 2 after their names."""

    def named(tool_name, *its_rules) -> Tool:
        return tool(effect="write", name=f"{name}_{tool_name}", rules=its_rules)(pay)

    @tool(effect="read", rate="9/hour", name=f"{name}_look")
    def look() -> str:
        """Looks."""
        return "seen"

    book = rules(name)
    tools = [named(key + "2" * (key in renamed), rule) for key, rule in book.items()]
    tools += [named("sharer", book["shared"]), look, Agent("billing").as_tool("Helps.")]
    claude = FakeClaude(lambda request: replies.pop(0) if replies else "Noted.")
    return Agent(name, tools=tools, client=claude.client(), **settings)


def ask(agent, calls, conversation):
    replies[:] = [[Call(f"{agent.name}_{name}", arguments) for name, arguments in calls]]
    result = agent.run_sync(f"My card is {ARGUMENTS['card']}.", user=agent.name, conversation=conversation)
    return {call.name.partition("_")[2].rstrip("2"): call.outcome for call in result.calls}


if __name__ == "__main__":
    for name in ("kept", "erased", "later"):
        agent = deploy(name)
        done = ask(agent, [("look", {}), *((key, ARGUMENTS | {"order": name}) for key in rules())], name)
        assert set(done.values()) == {"ok"}, done
        replies[:] = [Call("billing", {"message": "Help."})]
        agent.run_sync("Help.", user=name, conversation=name)
        ask(agent, [("look", {})], f"{name} stays")
        if name == "erased":
            agent.journal.erase(conversation=name)
