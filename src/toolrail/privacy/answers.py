"""Finds a card's security code that only the dialogue gives away, such as "737" after a question for it.

A wrong guess costs little: the number is not kept, so Claude asks for it again.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from toolrail.core.transcript import text_of
from toolrail.core.vocabulary import Block
from toolrail.privacy import codes
from toolrail.privacy.context import CVC, label_before
from toolrail.privacy.escapes import Unescaped
from toolrail.privacy.spans import DASH, LETTER, SPACE, WORD, Span


class Line(NamedTuple):
    """A redacted text that the customer wrote, or that Claude or staff wrote to them."""

    is_customers: bool
    text: str


LINES_READ = 12
_REPLIES_READ = 3  # a customer may first ask where the code is
_CHARACTERS_READ = 2_000
_SHORT_ANSWER = 8  # words


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![{LETTER}])(?:{pattern})(?![{LETTER}])", re.IGNORECASE)


_CARD = _words(r"\w*cards?|\w*karten?|carte|tarjeta|carta|cart[aã]o|kaart|kart[ayę]|visa|amex|カ.ド|卡|카드")
_CARDS_CODE = _words(rf"{CVC}|(?:cvv|cvc)\w*|cryptogramme|kartenprüf\w+|kaartverificatiecode")
_SECURITY_CODE = _words(
    r"(?<!social )security (?:code|number|digits)|sicherheits(?:code|nummer)|prüf(?:nummer|ziffern?|code)"
    r"|code de s[eé]curit[eé]|c[oó]digo de segur(?:idad|an[cç]a)|codice di sicurezza"
    r"|(?:beveiligings|veiligheids)code|kod (?:zabezpieczający|bezpieczeństwa)|s[aä]kerhetskod(?:en)?"
    r"|sikkerhe[dt]skoden?|güvenlik kodu\w*|код безопасности|رمز الأمان"
    r"|セキュリティ.?コ.ド|安全[码碼]|보안 ?코드"
)
# A code is also asked for by what it looks like, and by where it stands.
_THREE_DIGITS = _words(
    r"(?:3|three|drei|trois|tres|três|tre|drie)[ -]?"
    r"(?:digits?|numbers|stellig\w*|ziffern|zahlen|chiffres|d[ií]gitos|n[uú]meros|cifre|cijfer\w*)|3桁|[3三]位"
)
_ON_THE_BACK = _words(
    r"(?:the|its|card.s) (?:back|reverse)|signature|rückseite|hinten|au dos|verso|reverso|dorso"
    r"|atr[aá]s|detr[aá]s|retro|achter\w+|裏面?|背面"
)
_CODE = _words(r"(?<!area )code|c[oó]digo|codice")
_DIGITS = _words(rf"{_CODE.pattern}|digits|numbers?|ziffern|zahl|nummer|chiffres|d[ií]gitos|n[uú]meros?")
_VERIFICATION = _words(r"(?:verification|validation|(?:3|three|4|four)[ -]digit) (?:code|number|value)|cid")
# A tool needs a one-time code or that of a door, so those must stay.
_ONE_TIME = _words(r"sms|texted|text message|one-time (?:code|pass\w+)|otp|2fa|authenticator")
_OTHER_CODE = _words(
    r"sent|e-?mailed|received by|gesendet|geschickt|envoy[eé]|enviad?o|enviamos|door|gate|locker|alarm|tür\w*"
)
_OTHER_CARD = _words(r"gift|voucher|loyalty|sim|gutschein\w*|geschenk\w*|cadeau|regalo")

_SENTENCE = re.compile(r"(?:[^.!?\n。]|\.(?=\S))+[.!?。]?")
_REQUEST = _words(
    r"please|enter|send|tell|give|provide|type|share|need|bitte|brauche|benötige|veuillez|favor"
)
_NEGATION = _words(r"never|not|no|\w+n.t|cannot|nie|niemals|nicht|keine?n?|jamais|pas|nunca|non|niet|nooit")
_OPEN_QUESTION = _words(r"what|which|how|when|welche\w*|wie|was|quel\w*|combien|cu[aá]l|cu[aá]nt\w+|qué")
_OTHER_NUMBER = _words(
    r"amount|how (?:much|many)|order|invoice|room|zip|post(?:al )?code|year|last (?:4|four)|expir\w+"
    r"|betrag|bestell\w+|montant|commande|importe|pedido"
)

# Not a part of a date, a time, an amount or an id. Some people spell the digits out one by one.
_CANDIDATE = re.compile(
    rf"(?<![{WORD}#$€£])(?<![$€£][{SPACE}])(?<![0-9][.,:/])(?<![{WORD}][{DASH}])"
    rf"(?:[0-9]{{3,4}}|[0-9](?:[{SPACE}{DASH}][0-9]){{2,3}})(?![{WORD}]|[.,:/{DASH}][0-9])"
)
_ENDS_CLAUSE = re.compile(r"""["'’”)*]*\s*(?:[.,;!?\n。、]|\Z)""")
_JUST_NAMED = re.compile(rf"(?i)(?:{_CARDS_CODE.pattern}|{_SECURITY_CODE.pattern})\W*(?:\w+\W+)?\Z")


def without_codes(messages: list[Block], before: Sequence[Line]) -> list[Block]:
    """Redacted messages without their codes. `before` holds what was said earlier, newest first."""
    removed: set[str] = set()
    changed = []
    for message in messages:
        is_customers, content = message["role"] == "user", []
        for block in message["content"]:
            if block["type"] == "text":
                view = Unescaped(block["text"])
                numbers = _numbers_in(view.text)
                if is_customers:
                    found = _codes_among(numbers, view.text, before)
                    removed = {number[0] for number in found}
                else:  # a reply in given history may repeat the code
                    found = [number for number in numbers if number[0] in removed]
                spans = view.raw_spans([Span(codes.KIND, *number.span()) for number in found])
                block = {**block, "text": _without(block["text"], spans)}
            content.append(block)
        if text := text_of(content):
            before = [Line(is_customers, text), *before][:LINES_READ]
        changed.append({**message, "content": content})
    return changed


def _without(text: str, spans: list[Span]) -> str:
    parts, end = [], 0
    for span in spans:
        parts += [text[end : span.start], codes.REMOVED]
        end = span.end
    return "".join(parts) + text[end:]


def _numbers_in(text: str) -> list[re.Match[str]]:
    found = takewhile(lambda number: number.start() < _CHARACTERS_READ, _CANDIDATE.finditer(text))
    return [number for number in found if not codes.is_amount(text, number.end())]


def _codes_among(numbers: list[re.Match[str]], text: str, before: Sequence[Line]) -> list[re.Match[str]]:
    if not numbers or codes.REMOVED in text:
        return []
    if _is_asked_for(before):
        return _answers(text, numbers)
    named = [it for it in numbers if _is_just_named(text[max(it.start() - 64, 0) : it.start()])]
    if named and any(_CARD.search(it) or "[CARD_" in it for it in (text, *(line.text for line in before))):
        return named
    return []


def _is_just_named(before: str) -> bool:
    return bool(_JUST_NAMED.search(before)) and _names_the_code(before)


def _answers(text: str, numbers: list[re.Match[str]]) -> list[re.Match[str]]:
    """Those of the numbers that nothing shows to be something else."""
    numbers = [it for it in numbers if not _is_labelled(text, it.start())]
    if len(text.split()) > _SHORT_ANSWER:  # as in "I have waited 120 days"
        numbers = [
            it
            for it in numbers
            if _ENDS_CLAUSE.match(text, it.end()) or it.start() == 0 or _follows_is(text, it.start())
        ]
    # Beside three digits, four are an expiry date.
    return [it for it in numbers if sum(map(str.isdigit, it[0])) == 3] or numbers


def _follows_is(text: str, start: int) -> bool:
    return text.endswith((" is ", "'s ", "’s ", ": ", " ist ", " lautet ", " est ", " es "), 0, start)


def _is_labelled(text: str, start: int) -> bool:
    """Whether a word such as "order" or "total" stands before it. "Code" is one of those elsewhere."""
    before = text[max(start - 24, 0) : start]
    return label_before(text, start, None) in ("id", "figure") and not _CODE.search(before)


def _is_asked_for(before: Iterable[Line]) -> bool:
    """Whether the last question to the customer is for the code, and no reply has followed its answer."""
    replies = 0
    for line in before:
        if line.is_customers:
            if replies and codes.REMOVED in line.text:
                return False
            continue
        if (is_asked := _asks_for_the_code(Unescaped(line.text[-_CHARACTERS_READ:]).text)) is not None:
            return is_asked
        replies += 1
        if replies == _REPLIES_READ:
            break
    return False


def _asks_for_the_code(reply: str) -> bool | None:
    """False if it asks for something else instead, and None if it does neither."""
    sentences = _SENTENCE.findall(reply)
    is_about_cards = _CARD.search(reply) or _CARDS_CODE.search(reply)
    if not is_about_cards and any(map(_names_another_code, sentences)):
        return False
    naming = [sentence for sentence in sentences if _names_the_code(sentence)]
    if any(_is_a_request(sentence) and not _NEGATION.search(sentence) for sentence in naming):
        return True
    if any(_asks_for_something_else(sentence) for sentence in sentences if sentence not in naming):
        return False
    return True if naming else None


def _names_the_code(text: str) -> bool:
    if _CARDS_CODE.search(text):
        return True
    on_the_back, on_a_card = _ON_THE_BACK.search(text), _CARD.search(text)
    if _OTHER_CARD.search(text) or (_names_another_code(text) and not on_the_back):
        return False
    if _SECURITY_CODE.search(text):
        return True
    if _THREE_DIGITS.search(text):
        return bool(on_the_back or on_a_card or _CODE.search(text))
    return bool(on_a_card and (_VERIFICATION.search(text) or (on_the_back and _DIGITS.search(text))))


def _names_another_code(text: str) -> bool:
    is_a_code = _CODE.search(text) or _SECURITY_CODE.search(text)
    return bool(_ONE_TIME.search(text) or (is_a_code and _OTHER_CODE.search(text)))


def _is_a_request(sentence: str) -> bool:
    return sentence.endswith("?") or bool(_REQUEST.search(sentence))


def _asks_for_something_else(sentence: str) -> bool:
    if sentence.endswith("?") and _OPEN_QUESTION.search(sentence):
        return True
    return _is_a_request(sentence) and bool(_OTHER_NUMBER.search(sentence))
