"""Whether some digits are a phone number, and which one."""

import re
from functools import cache
from typing import TYPE_CHECKING

from toolrail.errors import SetupError
from toolrail.privacy.context import NO_PHONE, Label
from toolrail.privacy.spans import DASH, SPACE

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

DEFAULT_REGIONS = ("US", "DE", "GB")

_NOT_DIGIT = re.compile(r"[^0-9]+")
_NORTH_AMERICAN = re.compile(
    rf"(?:(?:00)?1[{SPACE}{DASH}.]?)?"
    rf"(?:\(\d{{3}}\)[{SPACE}{DASH}]?\d{{3}}[{SPACE}{DASH}.]?|\d{{3}}([{DASH}.])\d{{3}}\1)\d{{4}}"
)
_THREE_THREE_FOUR = re.compile(r"(?:1\D{0,3})?\(?\d{3}(?:\D{1,3}\d{3}\D{0,3}|\d{3}-?)\d{4}(?!\d)")
_FRENCH = re.compile(r"0[1-9](?:\.\d\d){4}")
_GERMAN_MOBILE = re.compile(r"01(?:5\d{9}|6[023]\d{7,8}|7\d{8,9})")
_AMOUNT = re.compile(r"\+?[1-9]\d*[.,]\d+")
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:19|20)\d\d"
_SOMETHING_ELSE = re.compile(
    rf"(?:{_YEAR}([./-]){_DAY}\1{_DAY}|{_DAY}([./-]) ?{_DAY}\2 ?(?:{_YEAR}|\d\d(?!\2)))(?!\d).*"  # a date
    rf"|(?:{_DAY}[./]{_YEAR}|{_YEAR}|{_DAY}[./]\d\d\.?) ?[{DASH}] ?"  # a period
    rf"(?:{_DAY}[./]{_YEAR}|{_YEAR}|{_DAY}[./]\d\d)"
    r"|\d{1,3}(?:\.\d{1,3}){3}"  # an IP address
    r"|\+?(?:\d+\.\d{1,2}|\d{1,3}\.\d{3}\.\d{3}|\d\d?\.\d{5,})"  # an amount or a coordinate
    r"|\d-\d{2,7}-\d{1,6}-\d"  # an ISBN
    r"|\d{5}-\d{4}|\d{3}-\d\d-\d{4}"  # a ZIP+4 code or a social security number
)


def check_region(region: str) -> str:
    import phonenumbers

    if str(region).upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise SetupError(f"{region!r} is not a phone region. Use a two-letter country code, such as 'DE'.")
    return region.upper()


def digits_of(text: str) -> str:
    return _NOT_DIGIT.sub("", text)


def is_certain(text: str, label: Label, regions: tuple[str, ...]) -> bool:
    """The form itself shows a phone number."""
    digits = digits_of(text)
    if not 7 <= len(digits) <= 17 or (label != "phone" and _SOMETHING_ELSE.fullmatch(text)):
        return False
    if "+" in text:
        return parse(text, regions) is not None
    if label in NO_PHONE:
        return False
    if digits == text:
        is_hinted = label == "maybe_phone" and _can_be_dialled(text, regions)
        return is_hinted or _GERMAN_MOBILE.fullmatch(text) is not None
    return bool(_NORTH_AMERICAN.fullmatch(text) or _FRENCH.fullmatch(text)) or (
        not _SOMETHING_ELSE.fullmatch(text) and bool(_readings(text, regions))
    )


def _can_be_dialled(digits: str, regions: tuple[str, ...]) -> bool:
    """Bare digits are valid in one of the regions, or are an international number without its plus."""
    from phonenumbers import is_valid_number

    abroad = _read(f"+{digits}", None) if len(digits) > 10 else None
    return bool(_readings(digits, regions)) or (abroad is not None and is_valid_number(abroad))


def is_plausible(text: str, label: Label) -> bool:
    """No numbering plan has it, but it is called a phone number or written like nothing else."""
    count = len(digits_of(text))
    if label == "phone":
        return 6 <= count <= 15 and not _SOMETHING_ELSE.fullmatch(text)
    if label == "maybe_phone" and not text.isdigit():
        return 7 <= count <= 15 and not _SOMETHING_ELSE.fullmatch(text)
    marked = text[0] == "+" or (label not in NO_PHONE and re.match(r"\(0?\d\d+\)", text) is not None)
    return marked and 9 <= count <= 15 and not _SOMETHING_ELSE.fullmatch(text)


def parse(text: str, regions: tuple[str, ...]) -> "PhoneNumber | None":
    """None also where the number is valid in two of the regions: a guess could ring a stranger."""
    readings = _readings(text, regions)
    return readings[0] if readings and all(other == readings[0] for other in readings) else None


def _readings(text: str, regions: tuple[str, ...]) -> "list[PhoneNumber]":
    text = "+" + text[2:] if text.startswith("00") and text[2:3] != "0" else text
    return [number for region in ((None,) if "+" in text else regions) if (number := _read(text, region))]


def _read(text: str, region: str | None) -> "PhoneNumber | None":
    import phonenumbers

    # The library forgives any grouping and a missing leading 0, and then most digits are a number somewhere.
    if region is not None and not _dialled_in(region).match(text):
        return None
    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return None
    if region is None:
        reason = phonenumbers.is_possible_number_with_reason(number)
        return number if reason == phonenumbers.ValidationResult.IS_POSSIBLE else None
    return number if phonenumbers.is_valid_number(number) else None


@cache
def _dialled_in(region: str) -> re.Pattern[str]:
    """How a national number begins there."""
    import phonenumbers

    if phonenumbers.country_code_for_region(region) == 1:
        return _THREE_THREE_FOUR
    mobile = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
    return re.compile(r"\(?0[1-9]" if mobile and _national(mobile).startswith("0") else "")


def _national(number: "PhoneNumber") -> str:
    import phonenumbers

    return digits_of(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))


def canonical(text: str, regions: tuple[str, ...]) -> str:
    """E.164 and any extension; the bare digits where the country cannot be told."""
    number = parse(text, regions)
    if number is None:
        return ("+" if "+" in text else "") + digits_of(text)
    zeros = "0" * (number.number_of_leading_zeros or 1) if number.italian_leading_zero else ""
    extension = f"x{number.extension}" if number.extension else ""
    return f"+{number.country_code}{zeros}{number.national_number}{extension}"


def may_be_amount(text: str) -> bool:
    """Its dot or comma may be part of the value: 1250.00 is not 125000."""
    return _AMOUNT.fullmatch(text) is not None


def is_something_else(text: str) -> bool:
    """It has the form of a date, an amount, an IP address or the like."""
    return _SOMETHING_ELSE.fullmatch(text) is not None


def subscriber_digits(text: str) -> set[str]:
    """The digits without leading zeros, and without what may be a country code.

    Two ways to dial one number have one of these in common. It needs no numbering plan, so it is quick.
    """
    digits = digits_of(text).lstrip("0")
    found = {digits}
    if len(digits) > 10 or text.lstrip("(").startswith(("+", "00")):
        from phonenumbers import COUNTRY_CODE_TO_REGION_CODE as CODES

        found.update(digits[size:].lstrip("0") for size in (1, 2, 3) if int(digits[:size] or 0) in CODES)
    return {number for number in found if len(number) >= 6} or {digits_of(text)}
