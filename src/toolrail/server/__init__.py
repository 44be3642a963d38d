"""Agents as a service: an HTTP API for applications, and a console for reviewers."""

from typing import TYPE_CHECKING

from toolrail.errors import missing_extra
from toolrail.server.tokens import Tokens

if TYPE_CHECKING:
    from toolrail.server.app import create_app

__all__ = ["Tokens", "create_app"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Tokens can be managed without the extra, and without waiting for the SDK to load."""
        if name != "create_app":
            raise AttributeError(f"module 'toolrail.server' has no attribute {name!r}")
        try:
            from toolrail.server.app import create_app
        except ModuleNotFoundError as error:
            raise missing_extra("server", "The HTTP service") from error
        return create_app
