"""Takes out of a text what only steers a terminal. A colour's `32m` would join the value after it."""

import re

_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and moves of the cursor
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b[!-/]*[0-~]"
    r"|.\x08"  # bold and underlined, as `man` prints them
)


def without_escapes(text: str) -> str:
    return _SEQUENCE.sub("", text) if "\x1b" in text or "\x9b" in text or "\b" in text else text
