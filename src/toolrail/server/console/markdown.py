"""Claude's Markdown as HTML that loads nothing and runs nothing."""

from markupsafe import Markup

from toolrail.server.console.wording import visible
from toolrail.views import markdown

MAX_LENGTH = 50_000
"""Longer text is shown as it is."""


def render(text: str, length: int | None = None) -> Markup:
    if length:
        text = markdown.shortened(text, length)
    if len(text) > MAX_LENGTH:
        return Markup('<p class="text">{}</p>').format(visible(text))
    tokens = markdown.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # a table's alignment, which the policy would refuse
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs.update(rel="noopener noreferrer", target="_blank", title=child.attrs["href"])
    return Markup(visible(markdown.as_html(tokens)))
