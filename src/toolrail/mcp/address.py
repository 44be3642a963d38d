"""Where an MCP server is. Any field may hold a secret, so none is ever shown but the command."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, HttpUrl, ValidationError

from toolrail.errors import SetupError


def _as_text(value: object) -> object:
    """People write a port as a number, a switch as `true` and a folder as a `Path`."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | Path) else value


def _header_value(value: str) -> str:
    if not re.fullmatch(r"[ -~]*", value.strip()):
        raise ValueError("a header holds one line of ASCII text")
    return value.strip()


Text = Annotated[str, BeforeValidator(_as_text)]


class Program(BaseModel):
    """A server that we start, and speak to over its standard input and output."""

    command: Annotated[Text, Field(min_length=1)]
    args: list[Text] = Field(default=[], repr=False)
    env: Mapping[str, Text] = Field(default={}, repr=False)
    cwd: Text | None = None


class Endpoint(BaseModel):
    """A server that runs elsewhere and speaks streamable HTTP."""

    url: HttpUrl = Field(repr=False)
    headers: Mapping[str, Annotated[Text, AfterValidator(_header_value)]] = Field(default={}, repr=False)


Address = Program | Endpoint


def address_of(**fields: object) -> Address:
    given = {key: value for key, value in fields.items() if value is not None}
    if ("command" in given) == ("url" in given):
        raise SetupError("give either a command to start or a url to connect to.")
    kind, other = (Program, "url") if "command" in given else (Endpoint, "command")
    if misplaced := given.keys() - kind.model_fields.keys():
        raise SetupError(f"{min(misplaced)} only goes with a {other}. Remove it.")
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise SetupError(f"{place}: {problem['msg'].removeprefix('Value error, ')}.") from None
