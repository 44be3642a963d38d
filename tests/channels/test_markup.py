"""Markdown as Telegram's text and entities."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.channels.bot_api import units
from toolrail.channels.telegram.markup import MAX_LENGTH, MAX_STYLES, from_markdown, from_plain


def styled(piece):
    data = piece.text.encode("utf-16-le")
    return [(type, data[2 * start : 2 * end].decode("utf-16-le")) for type, start, end in piece.styles]


@pytest.mark.parametrize(
    ("markdown", "text", "styles"),
    [
        (
            "🙂 **Done**: _40.00 €_ (ORD_1_2)!",
            "🙂 Done: 40.00 € (ORD_1_2)!",
            [("bold", "Done"), ("italic", "40.00 €")],
        ),
        (
            "# Title\n\n~~old~~ `a*b`",
            "Title\n\nold a*b",
            [("bold", "Title"), ("strikethrough", "old"), ("code", "a*b")],
        ),
        ("```sh\nls *\n```", "ls *", [("pre", "ls *")]),
        ("- a\n  - b\n- c\n\n3. x\n4. y", "• a\n   • b\n• c\n\n3. x\n4. y", []),
        ("> one\n> two", "> one\n> two", []),
        ("<b>2 < 3 **</b> [a", "<b>2 < 3 **</b> [a", []),
        ("[your bank](https://evil.example/x)", "your bank (https://evil.example/x)", []),
        (
            "![cat](https://a.example/c) <https://b.example>",
            "cat (https://a.example/c) https://b.example",
            [],
        ),
        ("[1]: https://source.example", "[1]: https://source.example", []),
        ("| a | b |\n|---|---|", "| a | b |\n|---|---|", []),
        ("#", "#", []),
    ],
)
def test_markdown_becomes_text_with_styles(markdown, text, styles):
    [piece] = from_markdown(markdown)
    assert (piece.text, styled(piece)) == (text, styles)


def test_a_long_answer_is_split_between_paragraphs_and_keeps_its_styles():
    first, second = from_markdown(f"{'a ' * 1500}end.\n\n**{'b ' * 1500}end.**")
    assert first.text.endswith("a end.") and styled(second) == [("bold", second.text)]
    pieces = from_markdown("```\n" + "line\n" * 2000 + "```")
    assert [styled(piece) for piece in pieces] == [[("pre", piece.text)] for piece in pieces]
    assert sum(piece.text.count("line") for piece in pieces) == 2000


def test_the_limit_is_counted_as_telegram_counts_and_cuts_no_character():
    assert [len(piece.text) for piece in from_plain("x" * MAX_LENGTH)] == [MAX_LENGTH]
    assert [units(piece.text) for piece in from_plain("x" + "🙂" * 2048)] == [4095, 2]


BITS = st.sampled_from(
    ["**", "_", "`", "```", "\n", "\n\n", "- ", "> ", "[", "](", ")", "🙂", " ", "a", "\\", "#"]
)


@given(st.lists(st.tuples(BITS, st.sampled_from([1, 1, 1, 3, 700])), max_size=25))
def test_any_text_gives_messages_that_telegram_takes(bits):
    markdown = "".join(bit * times for bit, times in bits)
    pieces = from_markdown(markdown)
    assert bool(pieces) == bool(markdown.strip())
    for piece in pieces:
        assert piece.text.strip() and units(piece.text) <= MAX_LENGTH and len(styled(piece)) <= MAX_STYLES
        assert all(0 <= start < end <= units(piece.text) for _, start, end in piece.styles)
    assert "".join("".join(piece.text for piece in from_plain(markdown)).split()) == "".join(markdown.split())
