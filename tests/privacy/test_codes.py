import pytest

from toolrail.privacy import Redactor
from toolrail.privacy.codes import REMOVED
from toolrail.privacy.marks import Marked
from toolrail.privacy.vault import UnknownPlaceholder, Vault

CARD = "4111 1111 1111 1111"


@pytest.fixture
def vault():
    return Vault(Redactor(), "salt")


@pytest.mark.parametrize(
    "value",
    [
        f"{CARD} 12/29 737",
        f"{CARD} 0328 737",
        f"{CARD} 737",
        f"{CARD}, exp. 12/2029, 737. Thanks",
        "4111111111111111|12|29|737",
        "3782 822463 10005 12/29 7373",
        f"CVV: 737 {CARD}",
        "the cvc is 737",
        "CVV2=737",
        "cvv737",
        "CVC (3 digits): 737",
        f"security code 737 for {CARD}",
        f"{CARD} exp 12/29 code 737",
        "ＣＶＶ　７３７",
        f"Card {CARD}, expires 12/29, security code 737",
        f"Karte {CARD}\nPrüfnummer: 737",
        f"{CARD} and the 3 digits on the back are 737",
        '{"cvc": "737"}',
        {"cvv": 737},
        {"cardCvc": "737"},
        {"card": {"security_code": "737"}},
        {"securityCode": "737", "number": CARD},
    ],
)
def test_a_security_code_is_masked_and_not_kept(vault, value):
    redacted = vault.redact(value)
    assert REMOVED in str(redacted) and vault.redact(redacted) == redacted
    assert {entry.kind for entry in vault.unsaved} <= {"card"}
    assert "737" not in str(vault.reveal(redacted))


@pytest.mark.parametrize(
    "value",
    [
        "The security code of the gate is 4821",
        "security code 4821",
        {"locker": 7, "security_code": "4821"},
        f"Refund {CARD} 250 euros",
        f"{CARD} 12/29 250.00",
        f"{CARD}, 250",
        f"{CARD} 1227",
        "order 4111111111111112 12/29 250",
    ],
)
def test_other_short_numbers_come_back_as_they_were(vault, value):
    assert vault.restore(vault.redact(value)) == value


def test_marking_its_field_does_not_store_a_code(vault):
    assert vault.redact({"cvv": "737"}, [Marked("personal", "737", "cvv")]) == {"cvv": REMOVED}
    assert vault.unsaved == []


def test_no_tool_gets_a_code_and_the_customer_sees_stars(vault):
    text = vault.redact("cvv 737")
    with pytest.raises(UnknownPlaceholder, match="never kept"):
        vault.restore({"note": text})
    assert vault.display(text) == vault.display("cvv 737") == "cvv ***"
