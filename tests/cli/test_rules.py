import json

from toolrail.demo import tools
from toolrail.testing import Call

UNRULED = [tool.replace(rules=()) for tool in tools.TOOLS]


def test_it_lists_the_rules_without_a_journal_and_makes_none(toolrail, tmp_path):
    code, out, err = toolrail("rules", "toolrail.demo:agent")
    assert (code, list(tmp_path.iterdir())) == (0, []) and "The journal was not read" in err
    assert (
        "  Total(pays): it pays at most 500.00 EUR in 30 days for each user. Otherwise it is refused.\n"
        in out
    )
    assert toolrail("rules", "toolrail.demo:agent", "--db", "missing.db").code == 2
    assert toolrail("rules", "toolrail.demo:agent", "--since", "soon").code == 2


def test_it_shows_what_a_new_rule_would_have_stopped_in_the_journal_and_in_recordings(toolrail, support):
    moves = [Call("change_address", {"address": f"{number} Thief Alley"}) for number in range(6)]
    refund = Call("create_refund", {"order_id": "ORD-088412", "reason": "Red \x1b[31m"})
    earlier, _ = support([moves[:3], "Done.", [*moves[3:], refund], "Done."], tools=UNRULED)
    for _ in range(2):
        earlier.run_sync("Hello", user="CUST-00123", consent=True)
    assert "This agent has no rules" in toolrail("rules", "support_app").out
    assert toolrail("record", "--app", "support_app").code == 0

    support([])
    for source in ([], ["recordings"]):
        code, out, _ = toolrail("rules", "support_app", *source)
        assert code == 0 and "Broken by 6 of 6 calls." in out and "1 more, which --all shows" in out
        assert "(then pending_approval): lookup_order has not succeeded" in out
        assert out.endswith("4 rules, tried on 7 calls in 2 conversations.\n")
        assert "Thief" not in out and "\x1b" not in out
    report = json.loads(toolrail("rules", "support_app", "--json").out)
    assert [len(rule["breaches"]) for rule in report["rules"]] == [6, 0, 1, 0]
