"""Checks on what was typed on the command line."""

import json
import math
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


def parse_json(option: str, text: str | None) -> Any:
    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"{number[:40]} is not a number")
        return value

    try:
        return None if text is None else json.loads(text, parse_constant=finite, parse_float=finite)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{option} is not JSON: {error}. Put single quotes around it.") from None


def parse_arguments(text: str) -> dict[str, Any]:
    value = parse_json("--arguments", text)
    if not isinstance(value, dict):
        raise SetupError("--arguments must be a JSON object, such as '{\"amount\": 20}'.")
    return value
