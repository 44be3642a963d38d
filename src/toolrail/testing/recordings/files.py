"""Reads and writes recordings, and the JSON that they are made from."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import pydantic

from toolrail.errors import SetupError
from toolrail.testing.recordings.format import MARKER, VERSION, Recording
from toolrail.tools import InvalidResult, to_json
from toolrail.tools.problems import pydantic_problems, sentence

MAX_BYTES = 100_000_000

_NEXT_VALUE = re.compile(r"\S")


def load_recording(path: str | os.PathLike[str]) -> Recording:
    values = [value for _, value in json_values(Path(path))]
    if len(values) != 1 or not is_recording(values[0]):
        raise SetupError(
            f'{path} is not a recording, which is one JSON object with the field "{MARKER}". '
            "To import a chat log, use toolrail record --from."
        )
    return parse_recording(values[0], str(path))


def load_recordings(paths: Iterable[Path]) -> dict[str, Recording]:
    """By file name. A folder stands for the .json files in it."""
    found = {}
    for path in paths:
        files = sorted(path.rglob("[!.]*.json")) if path.is_dir() else [path]
        if not files:
            raise SetupError(f"{path} holds no .json file. Export some with toolrail record.")
        found.update({str(file): load_recording(file) for file in files})
    return found


def is_recording(value: object) -> bool:
    return isinstance(value, dict) and MARKER in value


def parse_recording(value: dict[str, Any], place: str) -> Recording:
    fields = dict(value)
    version = fields.pop(MARKER)
    if type(version) is not int or version < 1:
        raise SetupError(f"{place}: `{MARKER}` must be the format's version, a whole number such as 1.")
    if version > VERSION:
        raise SetupError(
            f"{place} has format version {version}, and this toolrail reads up to {VERSION}. Upgrade it."
        )
    try:
        return Recording.model_validate(fields)
    except pydantic.ValidationError as error:
        raise SetupError(f"{place}: {sentence(pydantic_problems(error, fields), 'The recording')}") from None


def save_recording(recording: Recording, path: Path) -> None:
    write_json({MARKER: VERSION, **recording.model_dump(exclude_defaults=True)}, path)


def file_name(label: str, tag: str) -> str:
    """Safe on every file system, whatever `label` holds."""
    return f"{re.sub(r'[^a-z0-9]+', '-', label.lower())[:40].strip('-') or 'recording'}-{tag}.json"


def write_json(value: object, path: Path) -> None:
    write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", path)


def write_text(text: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace", newline="\n")
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from None


def json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value of a JSON or JSON Lines file, with the line that it starts on."""
    text, line, start, end = _text(path), 1, 0, 0
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_refuse_constant)
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            value = to_json(value)
        except json.JSONDecodeError as error:
            raise SetupError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}).") from None
        except (RecursionError, InvalidResult):
            raise SetupError(f"{path}: the JSON from line {line} on is nested too deeply.") from None
        except ValueError as error:
            raise SetupError(f"{path}: in the JSON from line {line} on, {error}.") from None
        yield line, value


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SetupError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Split it.")
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as that.") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the field {key!r} is given twice")
        fields[key] = value
    return fields


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
