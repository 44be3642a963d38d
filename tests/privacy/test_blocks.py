import json

import pytest

from toolrail.privacy import Redactor
from toolrail.privacy.blocks import redact_blocks
from toolrail.privacy.vault import Vault

KIM = "kim@example.org"
TEXT = {"type": "text", "text": KIM}


@pytest.mark.parametrize(
    "block",
    [
        {"type": "search_result", "source": f"mailto:{KIM}", "title": KIM, "content": [TEXT]},
        {"type": "document", "title": KIM, "context": KIM, "source": {"type": "text", "data": KIM}},
        {"type": "document", "source": {"type": "content", "content": [TEXT]}},
        {**TEXT, "citations": [{"cited_text": KIM, "document_title": KIM, "end_char_index": 4155552671}]},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"id": KIM, "name": KIM}},
        {"type": "mcp_tool_result", "tool_use_id": "m1", "content": [TEXT]},
        {
            "type": "tool_result",
            "tool_use_id": "t1",
            "content": [{"type": "search_result", "content": [TEXT]}],
        },
        {"type": "code_execution_tool_result", "content": {"stdout": KIM, "return_code": 0}},
        {"type": "of_the_future", "remarks": [KIM]},
        {"role": "user", "content": [TEXT]},
    ],
)
def test_text_is_masked_in_every_kind_of_block_and_field(block):
    vault = Vault(Redactor(), "salt")
    [redacted] = redact_blocks(vault, [block])
    assert KIM not in json.dumps(redacted) and vault.restore(redacted) == block


def test_what_the_api_needs_unchanged_stays():
    number = "+14155552671"
    blocks = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": number}},
        {"type": "image", "source": {"type": "url", "url": f"https://example.org/{number}"}},
        {"type": "document", "source": {"type": "file", "file_id": number}},
        {"type": "tool_use", "id": number, "name": number, "input": {}},
        {"type": "web_search_result", "encrypted_content": number},
    ]
    assert redact_blocks(Vault(Redactor(), "salt"), blocks) == blocks


def test_a_value_that_a_later_block_gives_away_is_masked_in_an_earlier_one():
    blocks = [{"type": "text", "text": text} for text in ("5550142", "That is my phone: 5550142")]
    assert "5550142" not in json.dumps(redact_blocks(Vault(Redactor(), "salt"), blocks))
