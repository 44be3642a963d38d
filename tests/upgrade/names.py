"""Prints the public names of whichever toolrail is imported, with their attributes and parameters."""

import contextlib
import importlib
import inspect

MODULES = ("", ".events", ".mcp", ".privacy", ".routing", ".server", ".testing")
MODULES += (".testing.fuzz", ".testing.lint", ".testing.recordings")


def describe(name, value):
    print(name)
    with contextlib.suppress(TypeError, ValueError):  # it has no signature
        for place, it in enumerate(inspect.signature(value).parameters.values()):
            print(f"{name}({it.name}=)")
            if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD):
                print(f"{name}({it.name} at {place})")


for module in (importlib.import_module(f"toolrail{name}") for name in MODULES):
    for name in module.__all__:
        describe(f"{module.__name__}.{name}", value := getattr(module, name))
        for attribute in dir(value) if inspect.isclass(value) else ():
            if not attribute.startswith("_"):
                describe(f"{module.__name__}.{name}.{attribute}", getattr(value, attribute))
