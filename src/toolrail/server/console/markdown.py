"""Claude's Markdown as HTML that loads nothing and runs nothing."""

from markdown_it import MarkdownIt
from markupsafe import Markup

from toolrail.server.console.wording import visible

MAX_LENGTH = 50_000
"""Longer text is shown as it is."""


class _Safe(MarkdownIt):
    """Takes links to the web and to mail only."""

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


_parser = _Safe("js-default", {"html": False, "breaks": True}).disable("image")


def render(text: str) -> Markup:
    if len(text) > MAX_LENGTH:
        return Markup('<p class="text">{}</p>').format(visible(text))
    tokens = _parser.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # a table's alignment, which the policy would refuse
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs.update(rel="noopener noreferrer", target="_blank", title=child.attrs["href"])
    return Markup(visible(_parser.renderer.render(tokens, _parser.options, {})))
