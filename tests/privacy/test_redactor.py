import re
import subprocess
import sys
from pathlib import Path

import pytest

from toolrail import SetupError
from toolrail.privacy import Redactor, Span
from toolrail.privacy.vault import Vault

# The value that must be found stands between « and ».
PERSONAL = {
    "email": [
        "Write to «erika@example.org».",
        "Erika <«Erika.Muster+shop@mail.example.co.uk»>, thanks",
        "mailto:«o'brien@example.ie»?subject=Hi",
        "email='«jürgen.müller@bücher.example»'",
        "**«a@example.org»**",
        "请发到«li@example.cn»谢谢",
        "https://shop.example/unsubscribe?email=«erika%40example.org»&x=1",
        r'{"body": "Hi,\n«m\u00fcller@example.de»\nBye"}',
        "メールは«ｋｉｍ＠ｅｘａｍｐｌｅ．ｏｒｇ»です",
        "«kim＠example.org»",
        "next=%2Flogin%3Femail%3D«kim%2540example.org»",
        "<td>«kim&#64;example.org»</td>",
        "0  «kimberly.anderson@exam...»  12",
        "Write to «kim@example.org»... or not",
        "«kim@example.org»:hunter2",
        "Jane <«git@jane.example»>",
        "«4915112345678@s.whatsapp.net»",
    ],
    "iban": [
        "Bitte auf «DE89 3704 0044 0532 0130 00» überweisen.",
        "IBAN:«DE89370400440532013000», BIC COBADEFFXXX",
        "use «gb82 west 1234 5698 7654 32» from now on",
        "«AT61 1904 3002 3457 3201» BIC BKAUATWW",
        "«FR14-2004-1010-0505-0001-3M02-606»",
        "«NO9386011117947»",
        "«CH93\u00a00076\u00a02011\u00a06238\u00a05295\u00a07»",
        "My IBAN is «DE89 3704 0044 0532 0130 01», I think",
    ],
    "card": [
        "Charge «4111 1111 1111 1111» please",
        "«4111-1111-1111-1111» 12/29 123",
        "I paid with «5555555555554444».",
        "«3782 822463 10005»",
        "Kreditkarte «4111 1111 1111 1111» 1229",
        "Meine Kartennummer lautet «4222222222222».",
        "Refund my order to «4012888888881881»",
        "my card is «4111 1111 1111 1112»",
        "7,«4111111111111111»,2029",
        '{"cardNumber": «6011111111111117»}',
        "(«4111 1111 1111 1111»)",
        r"Details:\n«4111111111111111»\nThanks",
        "«4111 1111 1111 1111» 1227",
        "«4111 1111 1111 1111» 2027 123",
        "«3782 822463 10005» 1227",
        "«4111-1111-1111-1111»-1227",
        "«4111111111111111»/12/27",
        "card=«4111+1111+1111+1111»&x=1",
        "«4111\u20071111\u200b1111\u20071111»",
        "1227 «4111 1111 1111 1111»",
        "card «4111 1111 1111 1111» 003",
        "my account «4111111111111111»",
        "Kontonummer «5555555555554444»",
        '{"account_number": "«4111111111111111»"}',
        "ref «4111 1111 1111 1111»",
        "«４１１１　１１１１　１１１１　１１１１»",
        "«4111\u30001111\u30001111\u30001111»",
        "«٤١١١١١١١١١١١١١١١»",
    ],
    "phone": [
        "«+49 30 1234567»",
        "Zentrale: «+49 (0)30 123456-78».",
        "«(+49) 171 2345678»",
        "«0049 171 2345678»",
        "«+14155552671»",
        "Ich bin unter «0171/2345678» zu Hause",
        "Erika Muster, «030 / 123 45 67», Berlin",
        "Erika («0171 2345678») war da",
        "«(030) 1234567»",
        "«01712345678»",
        "Tel.«089123456»",
        "Rufen Sie mich bitte unter «0301234567» an.",
        "«0301234567» anrufen",
        "Meine Nummer ist «0301234567»",
        "Telefonnummer:\n«0301234567»",
        "It's «(415) 555-2671», thanks",
        "«415.555.2671»",
        "«1-800-555-0199» 24 hours a day",
        "«415 555 2671»",
        "«415-555-2671 ext. 12» is the desk",
        "«415-555-2671x12»",
        "«020 7946 0958»",
        "Call me on «4155552671» tomorrow",
        "My number is «555 0142»",
        "«5550142» (mobile)",
        "About my order, try «0171 2345678» 2 times",
        "Order 88412 «0171 2345678»",
        '{"id": 1234567890, "phone": "«0301234567»"}',
        "{'mobilePhone': «4155552671»}",
        "id=1234567&phone_number=«4155552671»&n=2",
        "<phone>«0301234567»</phone>",
        '{"phone": {"number": "«0301234567»"}}',
        "tel%3A«%2B14155552671»",
        "q=call%20«%28415%29%20555%2D2671»",
        "Tél. «01.99.00.12.34»",
        "Marie, «06.39.98.12.34»",
        "Teléfono: «612345678»",
        '{"wa_id": "«4915112345678»"}',
        '{"callerId": "«14155552671»"}',
        '{"from": "«4915112345678»"}',
        "«＋４９　３０　１２３４５６７»",
        "電話は«０９０ー１２３４ー５６７８»です",
        "Ring me on «5550142»",
        "Text «4155552671» when it ships",
        "The phone of my wife is «5550142»",
        "to=«%2B1+415+555+2671»",
        "Kim «415 555 2671» 34 2",
        "Zip 94105 «415 555 2671»",
    ],
}

HARMLESS = [
    "Order ORD-088412 and #W2378156, product 9523456873",
    "Amazon order 112-1234567-1234567",
    "Order number 415-555-2671",
    "Bestellnummer 030 1234567, Rechnung 0171-2345678",
    "Please call about order 12345678",
    "Thanks for the call. 12345678 is the one.",
    "INV-2024-0001234 and ORD-030-1234567",
    '{"name": "Phone", "weight": "12345678"}',
    '{"phone_id": 4155552671, "call_duration": 1234567, "phone_verified_at": 1700000000}',
    "2024-03-01T12:30:45.123456+02:00",
    "1700000000 1700000000000 20240301123045",
    "Call me on 01.03.2024 or 2024-03-01 12:30 or 03/01/2024",
    "am 03.04.24 10 Uhr, vom 01.03.-05.03.2024, 09.2019 - 03.2024",
    "Hotline 08:00-18:00",
    "The phone costs 1299.00, or 1.299,00 € or $1,234,567.89",
    "+1234567.89 and +12 345 678,00 €",
    "123e4567-e89b-12d3-a456-426614174000 and 41111111-1111-1111-1111-111111111111",
    "1Z999AA10123456784 and 9400 4111 1111 1111 1111 00 and 00340434161094042557",
    "Tracking number 4111111111111111",
    "EAN 4006381333931, ISBN 978-3-16-148410-0 or 0-306-40615-2",
    "v1.22.333, 10.0.19045.3803, react@18.2.0, logo@2x.png",
    "contact 192.168.100.200 or 010.020.030.040",
    "52.520008, 13.404954 and +52.520008",
    "Boston MA 02134-1234, 01067 Dresden",
    "0.4111111111111111 and 4111111111111112",
    "DE89370400440532013001 and DE123456789",
    "gift_card_7711863 and credit_card_9513926",
    "@erika, 3@4.50",
    "sizes 36 38 40 42 44 and 100 200 300",
    "I'm calling about 10442871",
    "Ich rufe an wegen 10442871",
    "I called and got refund 48213377",
    '{"message": "Refund 48213377 created"}',
    '{"text": "48213377", "from": 1700000000000, "to": "2024-03-01"}',
    "My ring 4471902 arrived scratched",
    "Message 48213377 was sent",
    "postgresql@15-main.service, sshd@3.socket and backup@daily.timer",
    "git@github.com:acme/shop.git, ssh://deploy@build.example.org/shop, deploy@build.example.org:~$",
    "lodash@4.17.21.tgz and app@2x.min.js",
    "Mem: 2015 1432 123 12 459 412",
    "Mem: 7821 415 555 2671 459 412",
    "Swap:    415  555  2671",
    "phones.py\n:100644 100644 16342a0",
    "b8740cc 100644 100644",
    "contact sync\nrows 12345678",
]


def found(text, redactor=None):
    return [(span.kind, text[span.start : span.end]) for span in (redactor or Redactor()).find(text)]


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind in PERSONAL for text in PERSONAL[kind]])
def test_finds_values_as_people_write_them(kind, text):
    plain = text.replace("«", "").replace("»", "")
    assert Redactor().find(plain) == [Span(kind, text.index("«"), text.index("»") - 1)]


@pytest.mark.parametrize("text", HARMLESS)
def test_leaves_other_numbers_alone(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("030 1234567 0171 2345678", ["030 1234567", "0171 2345678"]),
        ("030 1234567 / 0171 2345678", ["030 1234567", "0171 2345678"]),
        ("+49 30 1234567 +49 171 2345678", ["+49 30 1234567", "+49 171 2345678"]),
        ('"phones": ["0301234567", "4155552671"]', ["0301234567", "4155552671"]),
        ("a@example.org,b@example.org", ["a@example.org", "b@example.org"]),
        ("4111111111111111 5555555555554444", ["4111111111111111", "5555555555554444"]),
        ("415 555 2671 415 555 2672 415 555 2673", ["415 555 2671", "415 555 2672", "415 555 2673"]),
        ("4111 1111 1111 1111 5555 5555 5555 4444", ["4111 1111 1111 1111", "5555 5555 5555 4444"]),
        ("4111 1111 1111 1111 030 1234567", ["4111 1111 1111 1111", "030 1234567"]),
    ],
)
def test_tells_neighbours_apart(text, values):
    assert [value for _, value in found(text)] == values


def test_region_says_how_national_numbers_are_read():
    assert found("Soy Ana, 612 34 56 78") == []
    assert found("Soy Ana, 612 34 56 78", Redactor(region="es")) == [("phone", "612 34 56 78")]


def test_own_patterns_and_detectors_add_kinds():
    def names(text):
        return [Span("name", at, at + 5)] if (at := text.find("Erika")) >= 0 else []

    redactor = Redactor(patterns={"member": r"M-\d{4}"}, detectors=[names])
    assert found("Erika, M-1234, e@example.org", redactor) == [
        ("name", "Erika"),
        ("member", "M-1234"),
        ("email", "e@example.org"),
    ]


def test_allowed_values_stay_in_any_spelling():
    redactor = Redactor(allow=["Help@Shop.example", "0301234567", "DE89370400440532013000"])
    text = "help@shop.example, +49 30 1234567, DE89 3704 0044 0532 0130 00, e@example.org"
    assert found(text, redactor) == [("email", "e@example.org")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"region": "Germany"}, "not a phone region"),
        ({"patterns": {"member": "("}}, "not a regular expression"),
        ({"patterns": {"Member No": "x"}}, "cannot name a kind"),
        ({"allow": "a@example.org"}, "list of values"),
        ({"detectors": [lambda text: [Span("name", 0, 99)]]}, "outside its text"),
    ],
)
def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(SetupError, match=cause):
        Redactor(**options).find("text")


def test_plain_results_import_no_heavy_library():
    code = """
import sys
from toolrail.privacy.vault import Redactor, Vault
Vault(Redactor(), "salt").redact({"order_id": "1234567890", "email": "e@example.org"})
sys.exit(bool({"phonenumbers", "stdnum"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("machine_output").glob("*.txt")), ids=lambda p: p.stem
)
def test_real_machine_output_is_left_alone_apart_from_true_addresses(path):
    text, vault = path.read_text(encoding="utf-8"), Vault(Redactor(), "salt")
    vault.redact([text, re.sub(" +", " ", text), *text.splitlines()])
    assert {entry.value for entry in vault.unsaved} == set(re.findall("dev@example.org", text))
