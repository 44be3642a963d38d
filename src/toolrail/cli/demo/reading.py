"""What the demo's script can make of a customer's words. Where it is unsure, it does not guess."""

import re
from decimal import Decimal

ITEM = re.compile(r"lamp|tablecloth|glasses|espresso|grinder|blanket|shelf", re.IGNORECASE)
ORDER = re.compile(r"\bORD-[0-9]+", re.IGNORECASE)
DAMAGE = r"broken|damaged|cracked|torn|leak|faulty|chipped"
EMAIL = r"\be-?mail (me|it|the|us)\b|\b(by|an|via) e-?mail\b|in writing"
REFUND = (
    r"(^\W*|\b(please|you|and|just|kindly|so) )refund\b(?! policy| status)"
    r"|\b(want|like|need|get|have|give me|request)\b.{0,25}\b(refund(ed)?|(money|eur|euros|[0-9]+€?) back)\b"
)

_CLAUSE_END = re.compile(r"[.,;!?](?![0-9])|\n| - |\bbut\b", re.IGNORECASE)
_NO_REQUEST = (
    r"\b(no|not|never|without|dont|cancel|stop|instead of|rather than)\b|n['’]t\b"
    r"|\b(if|whether|when|how|why|did|already)\b"
)
_NUMBER = r"(?<![\w.,$£-])([0-9]{1,5}(?:[.,][0-9]{1,2})?)(?![0-9]|[.,][0-9])"
_AMOUNT = re.compile(
    rf"{_NUMBER} ?(?:eur|€|back\b)|(?:€|eur) ?{_NUMBER}"
    rf"|(?:refund(?: me| of| only| just)* |^){_NUMBER}(?= (?:for|on|from|please)\b| ?[.,!?\n]|$)",
    re.IGNORECASE,
)
_QUANTITY = (
    r"[0-9]|\b(half|part|partial|partly|some|bit|euros?|one of|two|three|four|five|six|seven|eight|nine|ten"
    r"|eleven|twelve|\w+teen|twenty|thirty|forty|fifty|hundred)\b"
)
_MOVE = r"moved to|new address is|address to"
_NEW_ADDRESS = re.compile(rf"(?:{_MOVE}):? +([^.!?\n]{{8,200}})", re.IGNORECASE)
_PERSON = r"person|human|agent|manager|supervisor|colleague|staff|some(one|body)|representative|operator"
_ASKS_FOR_PERSON = (
    rf"\b(like|want|need|get|give|talk|speak|connect|transfer|put)\b.{{0,30}}\b({_PERSON})\b"
    rf"|^\W*(an? )?(real |live )?({_PERSON})( please)?\W*$"
)
_PLACES = ("first", "second", "third")


def mentions(words: str, message: str) -> bool:
    return re.search(words, message, re.IGNORECASE) is not None


def states(words: str, message: str) -> bool:
    """Whether the words stand in a clause that neither denies them nor only asks about them."""
    return any(mentions(words, it) and not mentions(_NO_REQUEST, it) for it in _CLAUSE_END.split(message))


def wants_refund(message: str) -> bool:
    turns_down = r"\b(no|not|n['’]t|dont) (\w+ ){0,3}refund"
    return states(REFUND, message) and not mentions(turns_down, message)


def wants_person(message: str) -> bool:
    return states(_ASKS_FOR_PERSON, message)


def amount(message: str, whole: Decimal) -> Decimal | None:
    """The euros that are asked for, which are `whole` if no quantity is named. None if that is unclear."""
    text = ORDER.sub("order", message)
    named = {Decimal("".join(found).replace(",", ".")) for found in _AMOUNT.findall(text)}
    if named:
        return named.pop() if len(named) == 1 else None
    return None if mentions(_QUANTITY, text) else whole


def new_address(message: str) -> str | None:
    found = _NEW_ADDRESS.search(message)
    return found[1].strip() if found and states(_MOVE, message) else None


def chosen_order(answer: str, question: str) -> str | None:
    """The order that an answer picks from those that a question lists, or else names."""
    if named := ORDER.search(answer):
        return named[0]
    item, digits = ITEM.search(answer), re.search(r"[0-9]{5,6}", answer)
    listed = re.findall(r"^(ORD-[0-9]+): (.*)", question, re.MULTILINE)
    for place, (id, name) in zip(_PLACES, listed, strict=False):
        if (
            mentions(place, answer)
            or (item and mentions(item[0], name))
            or (digits and id.endswith(digits[0]))
        ):
            return str(id)
    return None
