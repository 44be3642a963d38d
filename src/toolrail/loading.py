"""Finds the agent that `app.py:agent` or `package.module:agent` names."""

import contextlib
import hashlib
import importlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from toolrail.errors import SetupError, ToolrailError

if TYPE_CHECKING:
    from toolrail import Agent


def load_agent(app: str, db: str | None = None) -> "Agent":
    from toolrail import Agent

    source, _, name = app.rpartition(":") if ":" in app else (app, "", "")
    name = name or "agent"
    module = _load(source)
    agent = vars(module).get(name)
    if not isinstance(agent, Agent):
        others = [f"{source}:{key}" for key, value in vars(module).items() if isinstance(value, Agent)]
        advice = f"Try {' or '.join(others)}." if others else "Name a variable that holds an Agent(...)."
        if name in vars(module):
            raise SetupError(f"{source}:{name} is of type {type(agent).__name__}, not an Agent. {advice}")
        raise SetupError(f"{source} has nothing named {name!r}. {advice}")
    return agent.replace(db=db) if db else agent


def describe(error: BaseException) -> str:
    """An exception on one line, with the last place in the user's code that it passed."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        frames, text = [(error.filename, error.lineno)], error.msg
    libraries = ("<", str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib")))
    own = [frame for frame in frames if not frame[0].startswith(libraries)]
    place = "{}, line {}: ".format(*own[-1]) if own else ""
    kind = "" if isinstance(error, ToolrailError) else f"{type(error).__name__}: "
    return f"{place}{kind}{' '.join(text.split())}".removesuffix(": ")


def _load(source: str) -> ModuleType:
    is_file = source.endswith(".py") or os.sep in source
    path = Path(source).expanduser().resolve() if is_file else None
    if path and not (path.suffix == ".py" and path.is_file()):
        raise SetupError(f"There is no Python file at {path}. `toolrail init` writes one to start from.")
    if not path and not all(part.isidentifier() for part in source.split(".")):
        raise SetupError(f"{source!r} names no file or module. Write app.py:agent or package.module:agent.")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for the command's answer
            return _import_file(path) if path else _import_module(source)
    except (Exception, SystemExit) as error:
        if not path and isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise SetupError(
                f"There is no module {source} in {Path.cwd()} or among those installed."
            ) from None
        relative = path and isinstance(error, ImportError) and "relative import" in str(error)
        advice = ". Name it as package.module:agent." if relative else ""
        raise SetupError(f"{source} cannot be loaded. {describe(error)}{advice}") from error


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """As `python path` would, except that a file such as email.py does not take that module's place."""
    if _is_free(path):
        name = path.stem
        sys.path.insert(0, str(path.parent))
    else:
        name = f"toolrail_app_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
        sys.path.append(str(path.parent))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_free(path: Path) -> bool:
    if not path.stem.isidentifier() or path.stem.startswith("__"):
        return False
    spec = importlib.util.find_spec(path.stem)
    return spec is None or Path(spec.origin or "").resolve() == path
