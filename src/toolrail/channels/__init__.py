"""Destinations for `Agent(deliver=[...])`."""

from toolrail.channels.notify import Notify
from toolrail.channels.webhook import Webhook
from toolrail.config.destinations import DeliveryError
from toolrail.views.deliveries import Delivery

__all__ = ["Delivery", "DeliveryError", "Notify", "Webhook"]
