from tests.server import counter
from tests.server.serving import error_of


async def test_a_side_effect_from_elsewhere_is_entered_once(serve, tmp_path, desk):
    agent = counter.build(tmp_path, "shop")
    site = await serve([agent])
    pays = {"amount": "12.50", "currency": "EUR"}
    body = {"tool": "export", "user": "kim", "by": "lea", "at": "2025-03-01T00:00:00Z", "pays": pays}
    body["arguments"] = {"slowly": False}
    answers = [(await site.application.post("/v1/ledger", json=body)).json() for _ in range(2)]
    assert answers == [{"entered": True}, {"entered": False}]
    for wrong in (
        {"tool": "lookup"},
        {"at": 5},
        {"pays": "5"},
        {"arguments": {"x": 1}},
        {"pays": {**pays, "amount": "0.001"}},
    ):
        response = await site.application.post("/v1/ledger", json=body | wrong)
        assert error_of(response) == (400, "invalid_request")
    [entry] = agent.journal.ledger()
    assert (entry.time.year, str(entry.pays), entry.decided_by, desk.ledger) == (
        2025,
        "12.50 EUR",
        ["lea"],
        [],
    )
