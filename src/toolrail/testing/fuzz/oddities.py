"""Text that real users and models write, and that code seldom expects."""

EMOJI = "😀"

ODD_TEXTS = (
    EMOJI,
    "",
    " ",
    "👩🏽\u200d🚒",  # one picture, four code points
    "Größe İı ñ",  # changes its length with its case
    "注文はどこですか",
    "\u200fאיפה ההזמנה",
    "e\u0301\u00a0\u200b",
    "two\r\nlines\t",
    "\x00",
    'O\'Brien "Jr" \\',
    "50% {0} %s <b>&",
    "[a-(*",
    "²",  # `isdigit`, but no `int`
    "-1",
    "null",
    "long " * 1000,
)

_WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def full_width(text: str) -> str:
    """As an East Asian keyboard types it."""
    return text.translate(_WIDE)
