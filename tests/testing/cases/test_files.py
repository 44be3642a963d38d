import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.testing.cases.shop import TOOLS
from toolrail import SetupError
from toolrail.testing import Case
from toolrail.testing.cases import dump_cases, load_cases
from toolrail.testing.cases.matching import Comparison, contains

OPENING = "- messages: [Hi]\n"
VALID = OPENING + "  must_call: [lookup_order]\n"


@pytest.fixture
def load(tmp_path):
    def read(text, name="cases.yaml", tools=TOOLS):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_cases(tmp_path / name, tools)

    return read


def test_yaml_json_and_python_give_the_same_cases(load):
    plain = [{"messages": ["Hi 📦\u2028"], "must_call": [{"lookup_order": {"order_id": "ORD-1"}}]}]
    expected = [Case(name="Hi 📦", **plain[0])]
    assert load('- messages: "Hi 📦\\L"\n  must_call:\n  - lookup_order: {order_id: ORD-1}') == expected
    assert load(json.dumps(plain, indent="\t"), "cases.json") == expected
    assert load(json.dumps(plain, ensure_ascii=False), "cases.json") == expected
    assert load(f"cases = {plain!r}", "cases.py") == expected


def test_a_file_from_windows_reads_the_same(load):
    text = "- messages:\n  - |\n    Grüße\n    Ada\n  must_call: lookup_order\n"
    [case] = load(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert case.messages == ["Grüße\nAda\n"]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(
            (text, text)
            for text in ("no", "on", "Yes", "088412", "0o17", "1_000", "12:30", "2026-01-31", ".nan")
        ),
        ("19.90", 19.9),
        ("-3", -3),
        ("'3'", "3"),
        ("True", True),
        ("~", None),
    ],
)
def test_only_what_json_would_read_is_a_number_or_a_boolean(load, written, value):
    [case] = load(f"{OPENING}  must_call:\n  - create_ticket:\n      note: {written}", tools=None)
    read = case.must_call[0]["create_ticket"]["note"]
    assert read == value and type(read) is type(value)


def test_texts_keep_their_spelling(load):
    [case] = load("- name: 1.10\n  user: 42\n  messages: [{role: user, content: true}]\n  must_say: [19.90]")
    assert (case.name, case.user, case.turns, case.must_say) == ("1.10", "42", ["true"], ["19.90"])


def test_a_question_needs_no_quotes_between_brackets(load):
    assert load("- {messages: [Where is it? Why?], must_say: x}")[0].turns == ["Where is it? Why?"]


def test_aliases_and_merges_share_parts(load):
    first, second = load("- &a\n  messages: [Hi]\n  must_call: [lookup_order]\n- <<: *a\n  messages: [Bye]")
    assert second == replace(first, name="Bye", messages=["Bye"])


def test_messages_up_to_the_last_assistant_one_are_history():
    answer = {"role": "assistant", "content": "Which?"}
    case = Case(messages=["Refund", answer, "ORD-1", {"role": "user", "content": "Thanks"}], must_say="x")
    assert case.history == [{"role": "user", "content": "Refund"}, answer]
    assert case.turns == ["ORD-1", "Thanks"]


def test_unnamed_cases_get_distinct_names(load):
    assert [case.name for case in load(VALID * 3)] == ["Hi", "Hi (2)", "Hi (3)"]


BOMB = "".join(f"  - &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (
            OPENING + "  must_not_cal: [send_email]",
            2,
            'no key "must_not_cal" (did you mean "must_not_call"?)',
        ),
        (OPENING + "  must_not_call:\n  - send_email\n  - refund", 4, '(did you mean "create_refund"?)'),
        (
            OPENING + "  must_not_call:\n    send_email:\n      too: x",
            4,
            'no field "too" (did you mean "to"?)',
        ),
        (VALID + "  must_call: [send_email]", 3, 'The key "must_call" is repeated'),
        (VALID + OPENING + "  must_call: []", 3, "checks nothing"),
        (VALID + "  must_not_call: lookup_order", 3, "no run can pass"),
        (VALID + "  must_not_call:", 3, "`must_not_call` is empty"),
        (VALID + "  name:\xa0a\n  user: b", 3, "no-break space"),
        (VALID + "  expect_status: pending", 3, 'no status "pending"'),
        (VALID + "  mocks:\n    lookup: {error: x}", 4, 'no tool "lookup"'),
        (VALID + "  mocks:\n    lookup_order:\n      results: 1", 5, 'did you mean "result"'),
        (VALID + "  mocks:\n    lookup_order:\n      result: {id: x}", 5, "could not return this"),
        (VALID + "  mocks:\n    lookup_order: {result: 1, error: x}", 4, "exactly one of"),
        (VALID + "  mocks:\n    lookup_order:", 4, "exactly one of"),
        (OPENING + "  must_call:\n  - send_email:\n      to: {$from: lookup.email}", 4, 'no tool "lookup"'),
        (OPENING + "  must_call:\n  - send_email:\n      to: {$from: lookup_order.mail}", 4, 'field "mail"'),
        (OPENING + "  must_call:\n  - send_email:\n      to: {$form: x}", 4, 'did you mean "$from"'),
        (OPENING + "  must_call:\n  - send_email:\n    to: x", 3, "further in"),
        *(
            (f"{OPENING}  must_not_call:\n  - {call}", line, says)
            for call, line, says in [
                ("create_refund:\n      amount: 19,90", 4, 'never has "19,90" as amount'),
                ("create_refund: {amount: 19.90 €}", 3, "with no currency"),
                ("create_refund: {amount: }", 3, "amount is empty"),
                ("create_refund: {amount: 1,200}", 3, "splits this number"),
                ("lookup_order: {order_id: ord 1}", 3, "It takes: ^ORD-"),
                ("send_email: {to: [a@example.org]}", 3, "It takes: string"),
                ("send_email: {to: “a@example.org”}", 3, "straight quotes"),
            ]
        ),
        (OPENING + "  must_not_say: „erstattet“", 2, "straight quotes"),
        (OPENING + "  must_not_say: [«remboursé», x]", 2, "straight quotes"),
        (OPENING + "  must_say: [19,90 €]", 2, "splits this number"),
        (OPENING + "  must_say: [We paid $1,200]", 2, "splits this number"),
        ("- must_call: [send_email]", 1, "no `messages`"),
        ("- messages: [{role: assistant, content: Hi}]\n  must_say: x", 1, "must end with"),
        ("- messages: [{role: system, content: Hi}]\n  must_say: x", 1, "user or assistant"),
        ("- must_say: x\n  messages:\n  - Subject: my order", 3, "holds a colon"),
        ("- must_say: x\n  messages:\n  - Where is order #123?", 3, "begins a comment"),
        ("- must_say: x\n  messages: [Hello, where is my order]", 2, "a comma ends a message"),
        (VALID + "  name: a\n" + VALID + "  name: a", 6, "also named 'a'"),
        ("", 1, "no list of cases"),
        ("messages: [Hi]", 1, "no list of cases"),
        (VALID + '  name: "open\n' + VALID, 3, "not valid YAML"),
        (OPENING + "\tmust_say: x", 2, "Indent with spaces"),
        (VALID + "  name: \x07", 3, "U+0007"),
        (VALID + "  name: !!python/name:os.getcwd", 3, "Tags are not read"),
        (VALID + "  mocks: &loop [*loop]", 3, "With its aliases"),
        pytest.param("- mocks:\n  - &a0 x\n" + BOMB, 2, "With its aliases", id="bomb"),
        pytest.param("[" * 100_000, 1, "nested more than", id="deep"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, text, line, says):
    with pytest.raises(SetupError) as error:
        load(text)
    assert f"cases.yaml:{line}: " in str(error.value) and says in str(error.value)


@pytest.mark.parametrize(
    ("name", "text", "line", "says"),
    [
        ("c.json", '[{"messages": ["Hi"],\n"must_say": "a",\n"must_say": "b"}]', 3, "repeated"),
        ("c.json", '[{"messages": ["Hi"],\n"must_call": ["lookup"]}]', 2, 'no tool "lookup"'),
        ("c.json", '[{"messages": ["Hi"]\n"must_say": "a"}]', 2, "not valid JSON"),
        ("c.py", "from toolrail.testing import Case\ncases = [Case(messages='Hi')]", 2, "checks nothing"),
        ("c.py", "cases = [\ndict(messages='Hi',\nmust_call='lookup')]", 3, 'no tool "lookup"'),
        ("c.py", "cases = [dict(messages='Hi', must_say='a',\nmocks={'send_email': lambda: 1})]", 2, "takes"),
        ("c.py", "\ncases = [", 2, "SyntaxError"),
        ("c.py", "tests = []", 1, "sets `cases`"),
    ],
)
def test_json_and_python_mistakes_have_lines_too(load, name, text, line, says):
    with pytest.raises(SetupError) as error:
        load(text, name)
    assert f"{name}:{line}: " in str(error.value) and says in str(error.value)


def test_files_that_cannot_be_read_say_why(load, tmp_path):
    with pytest.raises(SetupError, match="not UTF-8"):
        load(VALID.encode("utf-16"))
    with pytest.raises(SetupError, match="more than 2,000,000 bytes"):
        load(VALID * 50_000)
    with pytest.raises(SetupError, match="No such file"):
        load_cases(tmp_path / "absent.yaml", TOOLS)


TRAPS = st.sampled_from(["no", "1e3", "088412", "nULL", "~", "a #1", "a: b", "<<", "- a", "19.90", " a\n"])
TEXTS = TRAPS | st.text(min_size=1).filter(str.strip)
VALUES = st.recursive(
    TEXTS | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150)
@given(text=TEXTS, value=VALUES)
def test_dumped_cases_load_unchanged(tmp_path_factory, text, value):
    cases = [
        Case(name=text, messages=[text, text], mocks={"a": {"result": value}}, expect_status="completed")
    ]
    path = tmp_path_factory.getbasetemp() / "dumped.yaml"
    path.write_text(dump_cases(cases), encoding="utf-8")
    assert load_cases(path, ["a"]) == cases


@pytest.mark.parametrize(
    ("said", "part", "is_found"),
    [
        ("We refunded €1,249.90.", "1.249,90 €", True),
        ("Wir erstatten 19,90 Euro.", "19.90", True),
        ("We refunded $500.", "$50", False),
        ("We refunded $50.", "50 EUR", False),
        ("It has been **refunded**.", "been refunded", True),
        ("Als „erstat\xadtet“ markiert", '"erstattet"', True),
        ("Order ORD-1042", "1042", True),
    ],
)
def test_a_text_is_found_however_it_is_typeset(said, part, is_found):
    assert contains(said, part) == is_found


def test_an_expected_argument_matches_despite_what_nobody_can_see():
    assert Comparison().difference({"to": "Ju\u0308rgen\xa0Mo\u200bll"}, {"to": "Jürgen Moll"}) is None
