"""Reads amounts and ids in what people write, for `From`, the check on replies and case files.

Only whole values are found: the 500 in `ORD-500`, `500.50` or `12 500` is not one. Nothing is guessed either.
`1,250` has two readings, and keeps both until its currency or its writer's other amounts rule one out.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from toolrail.core.values import exact
from toolrail.money import DECIMALS

SPACED_FROM = 12
"""A value this long, such as an IBAN, may be written in groups."""

_DOLLARS = "USD AUD BBD BMD BND BSD BZD CAD FJD GYD HKD JMD KYD LRD NAD NZD SBD SGD SRD TTD TWD XCD"
_PESOS = "ARS CLP COP CUP DOP MXN PHP UYU"
# What people write for a currency, whatever the case. Any ISO code counts too, but only in capitals, since
# "all", "top" and "try" are codes.
_WRITTEN = {
    "€ eur euro euros евро ευρώ ユーロ 欧元 歐元 유로 يورو": "EUR",
    "$": f"{_DOLLARS} {_PESOS} BRL",
    "dollar dollars dólar dólares dollari bucks долларов ドル 달러 دولار": _DOLLARS,
    "usd us$ $us 美元": "USD",
    "cad c$ ca$": "CAD",
    "aud a$ au$": "AUD",
    "nz$": "NZD",
    "hk$": "HKD",
    "s$": "SGD",
    "nt$": "TWD",
    "peso pesos ₱ mx$": _PESOS,
    "r$ reais": "BRL",
    "£ gbp pound pounds pfund": "GBP EGP FKP GIP LBP SHP",
    "chf fr fr. sfr. franc francs franken franchi": "CHF XAF XOF XPF",
    "¥ jpy yen 円": "JPY CNY",
    "元 块 rmb yuan": "CNY TWD HKD",
    "₩ 원 won": "KRW",
    "₹ inr rs rs. rupee rupees रुपये": "INR LKR NPR PKR",
    "kr kr. kronor kroner kronen": "SEK NOK DKK ISK",
    "zł pln złotych zloty": "PLN",
    "kč czk": "CZK",
    "huf forint": "HUF",
    "lei": "RON MDL",
    "₺ tl lira": "TRY",
    "₽ руб руб. рублей рубля rubles roubles": "RUB BYN",
    "₴ грн": "UAH",
    "₪ shekels שקלים": "ILS",
    "฿ baht บาท": "THB",
    "₫ đ đồng": "VND",
    "rp rp. rupiah": "IDR",
    "rm ringgit": "MYR",
    "₦ naira": "NGN",
    "rand": "ZAR",
    "dirham dirhams درهم": "AED MAD",
    "rial rials riyal riyals ريال": "SAR QAR OMR IRR YER",
    "kd dinar dinars دينار": "KWD BHD JOD IQD LYD TND DZD RSD",
}
_CURRENCIES = {name: frozenset(codes.split()) for names, codes in _WRITTEN.items() for name in names.split()}
_COUNTRY = r"(?:US|U\.S\.|Canadian|Australian|Mexican|British|Swiss|Schweizer|Japanese|Indian)[ -]"


def _any_of(names: list[str]) -> str:
    """A pattern for these names and any code. The longest comes first, so that "KRW" is not read as "kr"."""
    patterns = {re.escape(name): len(name) for name in names} | {"(?-i:[A-Z]{3})": 3}
    return "|".join(sorted(patterns, key=lambda it: -patterns[it]))


_CURRENCY = _any_of([*_CURRENCIES])
# It is matched against the text backwards, which spares a search.
_CURRENCY_BEFORE = re.compile(rf"-?[ *]{{0,3}}({_any_of([it[::-1] for it in _CURRENCIES])})", re.IGNORECASE)
# Whole amounts may end in a dash, as in "50,- €" and "500/-". Asterisks are Markdown's.
_CURRENCY_AFTER = re.compile(rf"(?:[.,/]--?)?[ *-]{{0,3}}(?:{_COUNTRY})?({_CURRENCY})", re.IGNORECASE)

_HUNDREDTHS = (
    "¢ ct cts cent cents eurocent eurocents centime centimes céntimo céntimos centimos cêntimos centavo "
    "centavos centesimo centesimi penny pennies pence rappen paisa paise öre øre grosz grosze "
    "groszy kuruş kopecks копеек копейки центов цента セント 센트"
)
_HUNDREDTH = re.compile(
    rf"[ *-]{{0,3}}(?:(?:{_CURRENCY})[ -]|{_COUNTRY})?(?:{_HUNDREDTHS.replace(' ', '|')})(?![a-z])",
    re.IGNORECASE,
)

_POWERS = {
    "十 십": 1,
    "百 백 hundred": 2,
    "千 천 k thousand tausend tsd mil mille mila тыс": 3,
    "万 萬 만": 4,
    "lakh lakhs": 5,
    "million millions millionen mio millón millones milhões milioni млн": 6,
    "crore crores": 7,
    "億 亿 억": 8,
    "billion milliard milliards milliarden mrd": 9,
}
_SCALES: dict[str, int] = {word: 10**power for words, power in _POWERS.items() for word in words.split()}
_EASTERN = "十십百백千천万萬만億亿억"
_SCALE_WORD = re.compile(rf" ?({'|'.join(it for it in _SCALES if it not in _EASTERN)})\b", re.IGNORECASE)
_EASTERN_REST = re.compile(rf" ?(?:[{_EASTERN}](?: ?[0-9],?[0-9]{{0,3}})?){{1,12}}")

_UNSPACED = re.compile(r"(?:(?<![\w.])\.)?[0-9]+(?:[.,'][0-9]+)*")
_NUMBER = re.compile(rf"[1-9][0-9]{{0,2}}(?: [0-9]{{3}}(?![0-9]))+(?:[.,][0-9]+)*|{_UNSPACED.pattern}")
_CENTS_AFTER_SIGN = re.compile(r"€([0-9]{2})(?![0-9])")  # 12€50
# By decimal mark. The groups are of three digits, or of two as India has them.
_NOTATIONS = {
    mark: re.compile(
        rf"(0?|[1-9][0-9]*|[1-9][0-9]{{0,2}}([{other}' ])(?:(?:[0-9]{{3}}\2)*|(?:[0-9]{{2}}\2)*)[0-9]{{3}})"
        rf"(?:[{mark}]([0-9]+))?"
    )
    for mark, other in (".,", ",.")
}

_PLAIN = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # full width
    **str.maketrans("\xa0\u2007\u2009\u202f\u3000’ʼ٫٬‐‑–−￥￦￡", "     ''.'----¥₩£"),
    **dict.fromkeys(map(ord, "\xad\u061c\u200b\u200e\u200f\u2060\u2066\u2067\u2068\u2069\ufeff")),
}
# These put no space between a word and a number or a Latin id, so a change of script ends a value.
_SCRIPTS = re.compile("CJK|HIRAGANA|KATAKANA|HANGUL|THAI|LAO|KHMER|MYANMAR|HEBREW|ARABIC")
_JOINERS = "-+.,/:_"


class Written(NamedTuple):
    """A number that stands in a text. It is an amount if it has a currency."""

    readings: dict[str, Decimal]
    """Its value for each decimal mark, "." or ",", that its writer may use."""
    currencies: frozenset[str]
    """All that the sign or name beside it can mean."""
    is_negative: bool
    in_cents: bool = False
    """It was written in hundredths. Its readings are in whole units all the same: 0.20 for `20 cents`."""

    def value(self, mark: str | None = None) -> Decimal | None:
        """Without its sign. None if that depends on the decimal mark, and the mark is not known."""
        values = set(self.readings.values())
        return values.pop() if len(values) == 1 else self.readings.get(mark or "")

    def as_written(self) -> "Written":
        """With 20 for `20 cents`."""
        power = 2 if self.in_cents else 0
        return self._replace(readings={mark: it.scaleb(power) for mark, it in self.readings.items()})


def numbers_in(text: str) -> list[Written]:
    return [number for number, _ in _numbers(_plain(text))]


def only_number(text: str) -> Written | None:
    """What a text says if it is one number, with its currency or without, and nothing else."""
    numbers = numbers_in(text)
    if len(numbers) != 1:
        return None
    rest = re.sub(r"[0-9](?:[0-9.,' ]*[0-9])?", "", _plain(text), count=1).strip()
    return numbers[0] if not rest or _currencies(rest) else None


def decimal_mark(numbers: Iterable[Written]) -> str | None:
    """The mark that all of one writer's amounts agree on. A bare `12.03` may be a date, and shows nothing."""
    marks = {".", ","}
    for number in numbers:
        if number.currencies:
            marks &= number.readings.keys()
    return marks.pop() if len(marks) == 1 else None


def counts_cents(name: str) -> bool:
    """Whether an argument's name says that it is in hundredths, as `cents` and `amountInPence` do."""
    words = re.findall(r"[A-Z]{2,}|[^\W_][^\W_A-Z]*", name)
    return any(word.casefold() in (*_HUNDREDTHS.split(), "minor") for word in words)


def has_id(text: str, value: str, *, in_cents: bool = True) -> bool:
    """Whether a value stands in a text whole, and not as a part of a longer word, number, id or address.

    The 20 of `20 cents` counts only if the value may be `in_cents`.
    """
    text, value = _plain(text), _plain(value).strip()
    body = (
        " ?".join(map(re.escape, value.replace(" ", ""))) if len(value) >= SPACED_FROM else re.escape(value)
    )
    numbers = list(_numbers(text)) if _UNSPACED.fullmatch(value) else []
    inside_numbers = {at for _, (start, end) in numbers for at in range(start + 1, end)}
    inside_numbers |= {end for it, (_, end) in numbers if it.in_cents and not in_cents}
    for found in re.finditer(f"(?=({body}))", text, re.IGNORECASE) if value else ():
        start, end = found.span(1)
        if not (_goes_on(text, start, -1) or _goes_on(text, end - 1, 1) or inside_numbers & {start, end}):
            return True
    return False


def _plain(text: str) -> str:
    """With ASCII for the digits, spaces and marks of other scripts. NFKC would also make 102 of 10²."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text).translate(_PLAIN)
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)


def _numbers(text: str) -> Iterator[tuple[Written, tuple[int, int]]]:
    at = 0
    while found := _NUMBER.search(text, at):
        start, at = found.span()
        before = _currency_before(text, start)
        if not before and (_goes_on(text, start, -1) or text[start - 1 : start] in [*_EASTERN]):
            if any(map(str.isalpha, text[max(start - 2, 0) : start])):  # "ORD-12 500 euros" has an amount
                at = start + len(found[0].partition(" ")[0])
            continue
        readings = _readings(found[0])
        scaled, at = _scaled(readings, text, at)
        after = _currency_after(text, at)
        if cents := _CENTS_AFTER_SIGN.match(text, at):
            scaled, at = _readings(f"{found[0]},{cents[1]}"), cents.end()
        # "$50/bag" is an amount, and "50/bag" may be an id.
        ends = not _goes_on(text, at - 1, 1) or (before and re.match(r"[-/][^\W\d]", text[at : at + 2]))
        currencies = before & after or before | after
        if currencies and scaled is readings and all(DECIMALS.get(code, 2) < 3 for code in currencies):
            scaled = _without_three_decimals(readings)
        in_cents = not before and bool(_HUNDREDTH.match(text, at))
        if in_cents:
            scaled = {mark: it.scaleb(-2) for mark, it in scaled.items()}
        if scaled and (after or ends or in_cents):
            yield Written(scaled, currencies, text[start - 1 : start] == "-", in_cents), (start, found.end())


def _readings(number: str) -> dict[str, Decimal]:
    readings = {}
    for mark, notation in _NOTATIONS.items():
        if found := notation.fullmatch(number):
            whole = re.sub("[^0-9]", "", found[1])
            if (value := exact(f"{whole}.{found[3] or ''}")) is not None:
                readings[mark] = value
    return readings


def _without_three_decimals(readings: dict[str, Decimal]) -> dict[str, Decimal]:
    """`$2,500` is not two and a half dollars. `$0.125` has no other reading, and stays."""
    return {mark: it for mark, it in readings.items() if it.as_tuple().exponent != -3} or readings


def _scaled(readings: dict[str, Decimal], text: str, at: int) -> tuple[dict[str, Decimal], int]:
    """Takes in what multiplies a number, as in `1.5 million` and `1万2000`, and says where that ends."""
    if word := _SCALE_WORD.match(text, at):
        scale = _SCALES.get(word[1].casefold())
        return {mark: it * scale for mark, it in readings.items() if scale}, word.end()
    if rest := _EASTERN_REST.match(text, at):
        return {mark: _in_myriads(it, rest[0]) for mark, it in readings.items()}, rest.end()
    return readings, at


def _in_myriads(number: Decimal, rest: str) -> Decimal:
    """Chinese, Japanese and Korean count in ten thousands, each of which multiplies all since the last."""
    total = section = Decimal(0)
    for unit, digits in re.findall(r"(\D)(\d*)", re.sub("[ ,]", "", rest)):
        if _SCALES[unit] < 10_000:
            section += (number or 1) * _SCALES[unit]
        else:
            total, section = total + (section + number) * _SCALES[unit], Decimal(0)
        number = Decimal(digits or 0)
    return total + section + number


def _currency_before(text: str, at: int) -> frozenset[str]:
    found = _CURRENCY_BEFORE.match(text[max(at - 16, 0) : at][::-1])
    if not found:
        return frozenset()
    name, start = found[1][::-1], at - found.end()
    if name[0].isalpha() and (text[at - 1] == "-" or _goes_on(text, start, -1)):
        return frozenset()  # "PEN-12" and "OPEN12" are ids
    return _currencies(name)


def _currency_after(text: str, at: int) -> frozenset[str]:
    found = _CURRENCY_AFTER.match(text, at)
    if not found:
        return frozenset()
    last, following = found[1][-1], text[found.end() : found.end() + 1]
    if following.isdigit() and found.start(1) > at:
        return frozenset()  # in "2 $50 vouchers" it belongs to the next number
    is_part_of_word = _script(last) not in (None, "CJK", "KATAKANA", "HANGUL", "THAI")
    return frozenset() if is_part_of_word and _script(following) == _script(last) else _currencies(found[1])


def _currencies(name: str) -> frozenset[str]:
    return frozenset([name] if name in DECIMALS else _CURRENCIES.get(name.casefold(), ()))


def _goes_on(text: str, edge: int, step: int) -> bool:
    """Whether the character at the edge of a value is joined to more, to its left (-1) or right (1)."""

    def character(at: int) -> str:
        return text[at] if 0 <= at < len(text) else " "

    script, at = _script(text[edge]) or "", edge + step
    if character(at) == "@":
        return True
    if character(at) == "'":  # after a value, it may begin an ending, as in "ORD-1's"
        return character(at + step).isdigit() or (step < 0 and _script(character(at + step)) == script)
    if step < 0 and character(at) in ":," and text[edge].isdigit() and character(at - 1).isalpha():
        return False  # "amount:500"
    if character(at) in _JOINERS:
        at += step * (2 if character(at) == character(at + step) == "_" else 1)
    return _script(character(at)) == script


def _script(character: str) -> str | None:
    """None for what is no part of a word, and "" for digits and the scripts that space their words."""
    if not character.isalnum():
        return None
    found = character.isalpha() and _SCRIPTS.search(unicodedata.name(character, ""))
    return found[0] if found else ""
