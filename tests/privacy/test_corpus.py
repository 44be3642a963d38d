import json
from collections import Counter

from toolrail.privacy import Redactor
from toolrail.privacy.vault import Vault

KINDS = {"CREDIT_CARD": "card", "PHONE_NUMBER": "phone", "EMAIL_ADDRESS": "email", "IBAN_CODE": "iban"}


def test_labelled_spans_are_found_whole_and_with_their_kind(corpus):
    labelled, found = Counter(), Counter()
    for row in corpus("pii/presidio_synth_v2.jsonl"):
        spans = Redactor().find(row["text"])
        for label in row["spans"]:
            if kind := KINDS.get(label["type"]):
                labelled[kind] += 1
                found[kind] += any(
                    span.kind == kind and span.start <= label["start"] and label["end"] <= span.end
                    for span in spans
                )
    assert labelled.total() == 196
    assert found.total() >= 190
    assert (found["email"], found["iban"]) == (labelled["email"], labelled["iban"])


def test_retail_orders_stay_as_they_are(corpus):
    orders, redactor = corpus("trajectories/tau2_retail_orders.jsonl"), Redactor()
    assert len(orders) == 1000
    assert sum(bool(redactor.find(json.dumps(order))) for order in orders) == 0
    assert sum(Vault(redactor, "salt").redact(order) != order for order in orders) == 0


def test_retail_users_lose_their_email_and_nothing_else(corpus):
    users = corpus("trajectories/tau2_retail_users.jsonl")
    assert len(users) == 500
    for user in users:
        vault = Vault(Redactor(), "salt")
        redacted = vault.redact(user)
        (entry,) = vault.unsaved
        assert entry.value == user["email"]
        assert redacted == {**user, "email": entry.placeholder}
