"""A value that a default factory makes never lets a repeated call pass for a new one."""

import dataclasses
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from toolrail import Tool, tool
from toolrail.testing import Call

Reference = Annotated[str, Field(default_factory=lambda: uuid4().hex)]


@dataclasses.dataclass(frozen=True)
class Line:
    euros: int
    reference: str = dataclasses.field(default_factory=lambda: uuid4().hex)


class Entry(TypedDict):
    euros: int
    reference: Reference


class Batch(BaseModel):
    lines: list[Line]


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (Line, lambda line: line),
        (Entry | None, lambda line: line),
        (Batch, lambda line: {"lines": [line]}),
        (frozenset[Line], lambda line: [line, {"euros": 1}]),
    ],
)
async def test_a_factory_at_any_depth_hides_no_repeat(scripted, kind, wrap):
    paid = []

    @tool(effect="write")
    def pay(what: kind) -> None:
        paid.append(what)

    lines = [{"euros": 5}, {"euros": 5}, {"euros": 5, "reference": "a"}, {"euros": 5, "reference": "b"}]
    agent, _ = scripted([[Call("pay", {"what": wrap(line)}) for line in lines], "Done."], pay)
    await agent.run("Pay")
    assert len(paid) == 3


async def test_a_program_runs_once_with_the_generated_value_that_was_approved(scripted, tmp_path):
    argv = ["sh", "-c", 'echo "$1" >> paid', "sh", "--reference={reference}"]
    pay = Tool.from_command(argv, {"reference": Reference}, effect="write", cwd=tmp_path, approval=True)
    agent, _ = scripted([[Call("sh", {}), Call("sh", {})], "It waits.", "Done."], pay)
    [approval] = (await agent.run("Pay")).approvals
    await agent.approve(approval.id, by="lea")
    assert (tmp_path / "paid").read_text() == f"--reference={approval.arguments['reference']}\n"
