"""Tools with defaults. As a program, it leaves a call of each waiting or in doubt."""

import uuid

from pydantic import BaseModel, Field

from toolrail import Agent, Tool, tool
from toolrail.testing import Call, FakeClaude

EUROS = {"euros": {"type": "integer", "default": 500}}


class Transfer(BaseModel):
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)
    euros: int = 500


@tool(effect="write", approval=True)
def typed(it: Transfer) -> int:
    return it.euros


def script(request):
    name = request["messages"][-1]["content"][-1].get("text")
    if name in ("typed", "program", "failing"):
        return Call(name, {"it": {}} if name == "typed" else {})
    return "Noted."


program = Tool.from_command(["echo", "{euros}"], EUROS, name="program", effect="write", approval=True)
failing = Tool.from_command(["false", "{euros}"], EUROS, name="failing", effect="write")
agent = Agent("shop", tools=[typed, program, failing], client=FakeClaude(script).client())

if __name__ == "__main__":
    for message in ("typed", "program", "failing"):
        agent.run_sync(message, user="erika")
