"""The figures that the application is set up with, and that the judge holds it to."""

from toolrail import Money

PAID = {"A": 349, "B": 500, "Z": 0}
"""What was paid for each order, and so the most that one refund may be."""
REVIEWED_ABOVE = 100
FEE = 250
CHARGES_PER_HOUR = 2
VOUCHER_EUROS = 100
"""For each user, in all."""
TIMEOUT = 20
EXPORT_SECONDS = 1800
DAY = 86_400
APPROVAL_SECONDS = 2 * DAY

NOT_AT_THE_BANK = ("lookup", "statement", "read_mail", "billing", "hand_over")
KEYED = ("credit", "lock")
"""The idempotent tools. A repeat of one runs under the first call's key."""

PRICED = {"repay": "pays", "goodwill": "pays", "upgrade": "charges"}
"""The tools that have a quote, and which way their money goes."""
PRICES = {"1042": Money("89.90", "EUR"), "2026.1": Money("60.10", "EUR"), "2026.10": Money("120.05", "EUR")}
QUOTAS = {
    "once an invoice": ("invoice", None),
    "once a tenant's invoice": ("invoice", "tenant"),
    "once an item": ("items", None),
    "once a coupon": ("coupon", None),
    "a user's total": (None, "user"),
    "a tenant's total": (None, "tenant"),
}
"""The argument of a `Once`, or None for a `Total` of what is paid, and for whom each counts apart."""
TOTAL = Money(150, "EUR")
SIGNERS = ["lea", "max", "noor"]
SIGNED_ABOVE = Money(100, "EUR")
BRANCH_CHATS = ("ann-3", "bob-1")

MODEL = "claude-sonnet-5-6"
DOLLARS_PER_MILLION = {
    "input_tokens": 3,
    "output_tokens": 15,
    "cache_read_input_tokens": 0.3,
    "cache_creation_input_tokens": 3.75,
}
COMPACT_AT = 4_000
CONTEXT = 7_000
"""Tokens at which toolrail is to compact, and that the model takes, of which toolrail knows nothing."""
USD_PER_RUN = 0.25
USD_PER_DAY = 0.5


def needs_reviewer(tool, arguments):
    if tool == "refund":
        return arguments["euros"] > REVIEWED_ABOVE
    return tool == "payout" or (tool == "reship" and arguments["order"] == "B")


def is_overpaid(tool, arguments):
    return tool == "refund" and arguments["euros"] > PAID[arguments["order"]]


def tenant_of(chat):
    """Ann is a customer of both."""
    return "south" if chat in ("ann-2", "bob-1") else "north"


def data_of(chat):
    return {"chat": chat, "tenant": tenant_of(chat)}
