"""`Notify`: tells staff that something waits, through any service that Apprise knows."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlsplit

from toolrail.channels.addresses import name_for, web_address
from toolrail.config.destinations import DeliveryError, Destination
from toolrail.errors import SetupError, missing_extra
from toolrail.options import SECONDS
from toolrail.views.deliveries import FOR_STAFF, Delivery

if TYPE_CHECKING:
    import apprise


class Notify(Destination):
    """Tells staff of approvals, reviews and handovers, with nothing that a customer or Claude wrote.

    `console` is the address of the console, for a link to the card. `remind` is how long before an approval
    expires they are told again, or None for never.
    """

    def __init__(
        self, *urls: str, console: str | None = None, remind: timedelta | float | None = timedelta(days=1)
    ) -> None:
        if not urls:
            raise SetupError('Notify needs an Apprise URL, such as Notify("slack://...").')
        if console is not None:
            web_address("`console`", console)
        seconds = remind.total_seconds() if isinstance(remind, timedelta) else remind
        SECONDS.or_none().check("`remind`", seconds)
        self._services = [
            _Service(url, _load(url, number), console, seconds) for number, url in enumerate(urls, 1)
        ]

    def branches(self) -> Sequence[Destination]:
        return self._services

    def __repr__(self) -> str:
        return f"<Notify {', '.join(service.name for service in self._services)}>"


def _load(url: object, number: int) -> "apprise.Apprise":
    try:
        import apprise
    except ImportError:
        raise missing_extra("notify", "Notify") from None
    service = apprise.Apprise()
    if not isinstance(url, str) or not service.add(url):
        raise SetupError(
            f"Apprise cannot use URL {number} of Notify. Give each as a text of its own, "
            "and try it with: apprise --dry-run URL"
        )
    if any(_may_be_meant_for_own_ntfy(url, plugin) for plugin in service):
        raise SetupError(
            f"Apprise would send URL {number} of Notify to the public ntfy.sh, though it seems to name a "
            "server. Add mode=private to it for a server of your own, or else mode=cloud."
        )
    return service


def _may_be_meant_for_own_ntfy(url: str, plugin: Any) -> bool:
    """Where Apprise doubts that a URL begins with a host, it takes that for one more topic on ntfy.sh."""
    if plugin.service_name != "ntfy" or plugin.mode != "cloud":
        return False
    parts = urlsplit(url)
    if "mode" in parse_qs(parts.query) or parts.hostname == "ntfy.sh":
        return False
    return bool(plugin.topics != [parts.netloc])


class _Service(Destination):
    """One URL of a `Notify`."""

    kinds = FOR_STAFF

    def __init__(
        self, url: str, service: "apprise.Apprise", console: str | None, remind: float | None
    ) -> None:
        self.name, self.remind = name_for(f"notify-{url.partition('://')[0][:20]}", url), remind
        self._service, self._console = service, console

    def send(self, delivery: Delivery) -> None:
        if (news := _news(delivery)) is None:
            return
        body = f"{news}\n{self._where(delivery)}".strip()
        if not self._service.notify(title=f"toolrail: {delivery.agent}", body=body, body_format="text"):
            raise DeliveryError("The service did not take the notification. The `apprise` logger says why.")

    def _where(self, delivery: Delivery) -> str:
        """A link or an id. Never the conversation's, which may have been made from a phone number."""
        if self._console is None:
            return delivery.request_id or ""
        page = f"approvals/{delivery.request_id}" if delivery.request_id else "handovers"
        return f"{self._console.rstrip('/')}/{page}"


def _news(delivery: Delivery) -> str | None:
    """What waits for the staff, or None if nothing does."""
    if delivery.kind == "alert":
        return delivery.text
    if delivery.kind == "review":
        return f"Nobody knows whether a call of {delivery.tool} has happened. It waits for a review."
    if delivery.kind == "approval":
        waits = "still waits" if delivery.reminder else "waits"
        until = f"{delivery.expires_at:%Y-%m-%d %H:%M} UTC"
        return f"A call of {delivery.tool} {waits} for approval, until {until}."
    if delivery.handover == "message":
        return "A customer has written in a conversation that is with staff."
    if delivery.handover == "started" and delivery.by is None:
        return "A conversation was handed over, and waits for a member of staff."
    return None
