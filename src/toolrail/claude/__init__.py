"""The only caller of the SDK: model profiles, requests, streams, failures and prices."""

from toolrail.claude.bounds import REQUEST_OVERHEAD, input_bound, input_estimate
from toolrail.claude.client import Claude
from toolrail.claude.failures import RequestFailed
from toolrail.claude.prices import Price, Prices
from toolrail.claude.profiles import Profile, profile
from toolrail.claude.reply import ModelReply, storable
from toolrail.claude.request import build_request
from toolrail.claude.settings import can_force, check_settings, most_passes, with_container
from toolrail.claude.usage import Usage

__all__ = [
    "REQUEST_OVERHEAD",
    "Claude",
    "ModelReply",
    "Price",
    "Prices",
    "Profile",
    "RequestFailed",
    "Usage",
    "build_request",
    "can_force",
    "check_settings",
    "input_bound",
    "input_estimate",
    "most_passes",
    "profile",
    "storable",
    "with_container",
]
