"""Runs on many hosts. Temporal decides which worker drives a conversation; the journal holds all else."""

from toolrail.errors import missing_extra

try:
    import temporalio  # noqa: F401
except ImportError as error:
    raise missing_extra("temporal", "Running on workers") from error

__all__: list[str] = []  # it is used through `toolrail worker` and `create_app(temporal=...)`
