"""Markdown as Telegram's text and entities."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.agents import last_texts
from tests.channels.bot_api import units
from toolrail.channels.telegram.markup import MAX_LENGTH, MAX_STYLES, from_markdown, from_plain
from toolrail.privacy import Redactor
from toolrail.server.console.markdown import render

CARD = "4111 1111 1111 1111"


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
        ("| a | b |\n|---|---|", "a\nb", [("bold", "a"), ("bold", "b")]),
        (
            "| Item | Price |\n|---|--:|\n| Lamp | 40 € |\n| `a\\|b` | |",
            "Item: Lamp\nPrice: 40 €\n\nItem: a|b",
            [("bold", "Item"), ("bold", "Price"), ("bold", "Item"), ("code", "a|b")],
        ),
        ("> | | EU |\n> |-|-|\n> | Days | 3 |", "> Days\n> EU: 3", [("bold", "EU")]),
        ("**80*30*200** or *so*", "80*30*200 or so", [("bold", "80*30*200"), ("italic", "so")]),
        (
            "合計は**500**円、***now***",
            "合計は500円、now",
            [("bold", "500"), ("bold", "now"), ("italic", "now")],
        ),
        ("#", "#", []),
    ],
)
def test_markdown_becomes_text_with_styles(markdown, text, styles):
    [piece] = from_markdown(markdown)
    assert (piece.text, styled(piece)) == (text, styles)


@pytest.mark.parametrize(
    "text",
    [
        "Card ***1111 and k***@example.org",
        "80*30*200 cm, 80cm*30cm*2m, 长*宽*高, (a+b)*c*(d), 2**8 or 2**9",
        "****-****-****-1111, (***) ***-1234, born **/**/1990, DE***3000 of M***",
    ],
)
def test_asterisks_that_mask_or_multiply_stay_in_telegram_and_the_console(text):
    assert from_markdown(text) == [(text, [])]
    assert render(text) == f"<p>{text}</p>\n"


@pytest.mark.parametrize(
    ("reveal", "shown"), [(False, ["a***@example.org", "***1111"]), (True, ["a._b_.c@example.org", CARD])]
)
async def test_values_are_filled_in_after_the_markdown_is_read(scripted, reveal, shown):
    def answer(request):
        email, card = re.findall(r"\[\w+\]", last_texts(request)[-1])
        return f"**{email}**, *{card}* or `{card}`"

    heard = []
    agent, _ = scripted(answer, redact=Redactor(reveal=reveal), deliver=[heard.append])
    await agent.run(f"I am a._b_.c@example.org, with {CARD}", conversation="c")
    await agent.deliver_due()
    email, card = shown
    assert styled(*from_markdown(heard[0].text)) == [("bold", email), ("italic", card), ("code", card)]
    html = f"<p><strong>{email}</strong>, <em>{card}</em> or <code>{card}</code></p>\n"
    stored = agent.journal.messages("c")[-1].text
    assert render(stored) == html
    assert render(stored, len(email) + 5) == f"<p><strong>{email}</strong>,…</p>\n"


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
