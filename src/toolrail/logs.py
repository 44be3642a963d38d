"""The logger that all of toolrail writes to."""

import logging
import traceback

from toolrail.errors import ToolrailError

log = logging.getLogger("toolrail")


def log_without_text(what: str, error: BaseException) -> None:
    """Logs a failure where no vault is at hand. Another's error may quote a customer, so its text goes."""
    if isinstance(error, ToolrailError):
        log.error("%s. %s", what, error)
    else:
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        log.error("%s: %s\n%s", what, type(error).__name__, frames)
