from hypothesis import given
from hypothesis import strategies as st

from toolrail.core.events import CallFinished
from toolrail.journal.log import codec

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(SCALARS | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@given(JSON, st.booleans())
def test_a_result_comes_back_with_the_bytes_that_claude_read(value, is_json):
    event = CallFinished("call_1", "ok", codec.dumps(value), is_error=False, is_json=is_json)
    row = codec.encode(event, 0)
    assert codec.decode(row["version"], row["kind"], row["payload"]) == event
