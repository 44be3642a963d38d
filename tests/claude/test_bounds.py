import base64
import zlib

import pytest

from toolrail.claude import input_bound
from toolrail.claude.bounds import IMAGE_TOKENS, PDF_PAGE_TOKENS, UNSEEN_DOCUMENT_TOKENS

PAGE = b"<< /Type /Page >>"
PACKED = b"<< /Type /ObjStm /Filter /FlateDecode >>\nstream\n"


def media(kind, data):
    return {"type": kind, "source": {"type": "base64", "data": base64.b64encode(data).decode()}}


@pytest.mark.parametrize(
    ("block", "tokens"),
    [
        ({"type": "text", "text": "😀" * 1000}, 4000),
        ({"type": "text", "text": "\ufdfa" * 100}, 3300),
        (media("image", b"x"), IMAGE_TOKENS),
        (media("image", b"x" * 1_000_000), IMAGE_TOKENS),
        (
            {"type": "document", "source": {"type": "content", "content": [media("image", b"x")]}},
            IMAGE_TOKENS,
        ),
        (media("document", b"<< /Type /Pages >>" + PAGE * 3), 3 * PDF_PAGE_TOKENS),
        (media("document", PAGE + PACKED + zlib.compress(PAGE * 40) + b"\nendstream"), 41 * PDF_PAGE_TOKENS),
        (media("document", PAGE + PACKED + b"encrypted"), UNSEEN_DOCUMENT_TOKENS),
        ({"type": "document", "source": {"type": "file", "file_id": "file_1"}}, UNSEEN_DOCUMENT_TOKENS),
        ({"type": "tool_use", "input": media("image", b"x" * 30_000)}, 40_000),
    ],
)
def test_text_counts_by_its_bytes_and_media_by_its_ceiling(block, tokens):
    messages = [{"role": "user", "content": [{"type": "tool_result", "content": [block]}]}]
    assert tokens <= input_bound(messages) < tokens + 250
