"""Made-up values that pass the checks that the real ones passed, so that a recording can be replayed."""

import re
from collections.abc import Collection
from datetime import date, timedelta
from string import ascii_lowercase

import phonenumbers
from stdnum import iban, luhn

from toolrail.privacy import phones

_DATE = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}")
_HEX = re.compile(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){2,}")  # a UUID, or a database's object id
_UUID_START = "aaaaaaaa00004000a"  # with the marks of version 4
_PREFIXED_NUMBER = re.compile(r"[A-Z]{1,3}(?=[-_]?[0-9]+\Z)")
_LETTERS = re.compile(r"[^\W\d_]+")


def stand_in(kind: str, value: str, number: int, format_words: Collection[str] = ()) -> str:
    """The `number`th made-up value of its kind, laid out like `value`.

    `format_words` are the letters in the tools' patterns, such as the CUS of CUS-123456, which can stay.
    """
    if kind == "email":
        return f"person{number}@example.com"
    if kind == "phone":
        return _phone(value, number)
    if kind == "card":
        digits = "4" + str(number).zfill(len(phones.digits_of(value)) + value.count("x") - 2)
        return _laid_out(digits + luhn.calc_check_digit(digits), value)
    if kind == "iban":
        return _iban(value, number)
    if _HEX.fullmatch(value) and not value.isdigit():
        length = sum(map(str.isalnum, value))
        return _laid_out(_UUID_START[: length - 4] + str(number).zfill(max(length - 17, 4)), value)
    if _DATE.match(value):
        return f"{date(2000, 1, 1) + timedelta(days=number)}{value[10:]}"
    if " " in value or (value.isalpha() and len(value) > 3):
        return f"Sample {kind} {_in_letters(number).upper()}"
    return _id(value, number, format_words)


def _phone(value: str, number: int) -> str:
    """North America keeps 555-01xx for fiction. Elsewhere it is a variant of the numbering plan's example."""
    parsed = phones.parse(value, phones.DEFAULT_REGIONS)
    code = parsed.country_code if parsed and parsed.country_code else 1
    example = phonenumbers.example_number(phonenumbers.region_code_for_country_code(code))
    if code == 1 or example is None:
        code, national = 1, f"{202 + number // 100}55501{number % 100:02}"
    else:
        usual = phonenumbers.national_significant_number(example)
        national = usual[:-3] + f"{number:03}"
    if "+" in value:
        return _laid_out(f"{code}{national}", value, otherwise=f"+{code}{national}")
    return _laid_out(national if code == 1 else f"0{national}", value)


def _iban(value: str, number: int) -> str:
    compact = "".join(filter(str.isalnum, value)).upper()
    account = _id(compact[4:], number, ()).upper()
    fake = f"{compact[:2]}00{account}"
    return _laid_out(f"{compact[:2]}{iban.calc_check_digits(fake)}{account}", value)


def _id(value: str, number: int, format_words: Collection[str]) -> str:
    """Letters become x and digits 9, and the last ones count up."""
    prefix = _PREFIXED_NUMBER.match(value)

    def hide(run: re.Match[str]) -> str:
        if (prefix and run.start() == 0) or (run[0] in format_words and run[0] != value):
            return run[0]
        return "".join("X" if letter.isupper() else "x" for letter in run[0])

    hidden = _LETTERS.sub(hide, value)
    if places := sum(map(str.isdigit, hidden)):
        digits = iter(str(10**places - number).zfill(places)[-places:] if number < 10**places else "")
        counted = "".join(next(digits, "9") if char.isdigit() else char for char in hidden)
        return counted if number < 10**places else f"{counted}{number}"
    letters = _in_letters(number)
    return hidden[: -len(letters)] + (letters.upper() if value.isupper() else letters)


def _in_letters(number: int) -> str:
    more, last = divmod(number - 1, 26)
    return (_in_letters(more) if more else "") + ascii_lowercase[last]


def _laid_out(characters: str, like: str, otherwise: str | None = None) -> str:
    if len(characters) != sum(map(str.isalnum, like)):
        return otherwise or characters
    rest = iter(characters)
    return "".join(next(rest) if char.isalnum() else char for char in like)
