"""The figures that the application is set up with, and that the judge holds it to."""

PAID = {"A": 349, "B": 500, "Z": 0}
"""What was paid for each order, and so the most that one refund may be."""
REVIEWED_ABOVE = 100
FEE = 250
CHARGES_PER_HOUR = 2
TIMEOUT = 20
DAY = 86_400
APPROVAL_SECONDS = 2 * DAY

MODEL = "claude-sonnet-5-6"
DOLLARS_PER_MILLION = {
    "input_tokens": 3,
    "output_tokens": 15,
    "cache_read_input_tokens": 0.3,
    "cache_creation_input_tokens": 3.75,
}
USD_PER_RUN = 0.25
USD_PER_DAY = 0.5


def needs_reviewer(tool, arguments):
    return tool == "payout" or (tool == "refund" and arguments["euros"] > REVIEWED_ABOVE)


def is_overpaid(tool, arguments):
    return tool == "refund" and arguments["euros"] > PAID[arguments["order"]]
