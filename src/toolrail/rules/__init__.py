"""Rules over what has happened: in this conversation, and for this user in any other."""

from toolrail.rules.conditions import After, Check, From, Untainted
from toolrail.rules.quotas import Once, Total
from toolrail.rules.rule import Rule
from toolrail.rules.signoff import Signoff

__all__ = ["After", "Check", "From", "Once", "Rule", "Signoff", "Total", "Untainted"]
