"""An agent as a Telegram bot, for `toolrail telegram`."""

from toolrail.errors import missing_extra

try:
    import telegram  # noqa: F401
except ImportError:
    raise missing_extra("telegram", "The Telegram bot") from None
