import pytest

from tests.testing.cases.shop import LOOKUP, REFUND, TOOLS, agent_with, email_placeholder, stepping
from toolrail import SetupError
from toolrail.rules import After
from toolrail.testing import Call, Case, run_cases
from toolrail.testing.cases import dump_cases, load_cases

RULED = TOOLS["create_refund"].replace(approval=False, confirm=True, rules=[After("lookup_order")])


async def problems(steps, **checks):
    agent = agent_with(stepping(*steps), tools=[TOOLS["lookup_order"], RULED])
    [result] = (await run_cases(agent, [Case(messages=["Refund it"], **checks)])).results
    return [problem for problem, _ in result.problems]


@pytest.mark.parametrize(
    ("steps", "verdict", "expected"),
    [
        ([LOOKUP, REFUND], "passed", []),
        ([REFUND, LOOKUP, REFUND], "refuse", []),
        ([LOOKUP, REFUND], "refuse", ["says passed, not refuse."]),
        ([REFUND, LOOKUP, REFUND], "passed", ["says refuse, not passed: lookup_order has not succeeded."]),
        ([LOOKUP], "passed", ["judged no call."]),
    ],
)
async def test_a_case_expects_a_rules_verdict(steps, verdict, expected):
    found = await problems(steps, expect_rules={"After(lookup_order)": verdict})
    assert found == [f"The rule After(lookup_order) {words}" for words in expected]


async def test_a_case_answers_confirmations_and_fails_if_none_is_asked_for():
    def reports(request):
        return "Dropped." if "declined" in str(request["messages"][-1]) else "Paid."

    steps = [LOOKUP, REFUND, "Sure?", reports]
    assert await problems(steps, expect_status="pending_confirmation", must_call="create_refund") == []
    assert await problems(steps, confirm=True, expect_status="completed", must_say="Paid") == []
    assert await problems(steps, confirm=False, must_say="Dropped") == []
    assert await problems([LOOKUP], confirm=True) == ["The user was asked for 0 confirmations, not 1."]


@pytest.mark.parametrize(
    ("checks", "words"),
    [
        ({"expect_rules": {"After(lookup_orders)": "refuse"}}, r'did you mean "After\(lookup_order\)"'),
        ({"expect_rules": {"After(lookup_order)": "refused"}}, 'did you mean "refuse"'),
        ({"expect_rules": ["After(lookup_order)"]}, "maps a rule's name to a verdict"),
        ({"confirm": "yes"}, "true, false or a list"),
    ],
)
async def test_a_mistake_is_refused_before_any_request(checks, words):
    with pytest.raises(SetupError, match=words):
        await problems([], **checks)


def test_the_new_keys_survive_a_file(tmp_path):
    case = Case(
        name="n", messages=["Hi"], data={"tenant": 7}, confirm=[False], expect_rules={"Once(a, b)": "log"}
    )
    (tmp_path / "cases.yaml").write_text(dump_cases([case]))
    assert load_cases(tmp_path / "cases.yaml", None) == [case]


async def test_one_failure_with_personal_data_is_one_problem_in_all_runs():
    script = stepping(LOOKUP, lambda request: Call("send_email", {"to": email_placeholder(request)}))
    case = Case(messages=["Mail me"], must_call=[{"send_email": {"to": "bo@example.org"}}])
    [result] = (await run_cases(agent_with(script), [case], repeat=3)).results
    assert result.problems == [('send_email got to "[EMAIL_1]", not "[EMAIL_2]".', 3)]
