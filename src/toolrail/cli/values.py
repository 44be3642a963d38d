"""Checks on what was typed on the command line."""

import json
from collections.abc import Iterable
from typing import Any

import typer

from toolrail.errors import SetupError


def require_text(arguments: Iterable[str]) -> None:
    """Python hands on bytes that it could not decode as lone surrogates, which no database takes."""
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise SetupError(f"The argument {argument[:60]!r} is not UTF-8. Convert it with iconv.") from None


def filled(value: str | None) -> str | None:
    """An unset shell variable must not pass for an option that was left out."""
    if value is not None and not value.strip():
        raise typer.BadParameter("it is empty.")
    return value


def parse_arguments(text: str) -> dict[str, Any]:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a number")

    try:
        value = json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"--arguments is not JSON: {error}. Put single quotes around it.") from None
    if not isinstance(value, dict):
        raise SetupError("--arguments must be a JSON object, such as '{\"amount\": 20}'.")
    return value
