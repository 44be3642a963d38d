"""A Telegram message as the content of a message to the agent."""

import asyncio
from typing import Any

import telegram

from toolrail.channels.telegram.api import Api
from toolrail.config.destinations import DeliveryError
from toolrail.core.quotations import Quoted, quotation
from toolrail.core.transcript import text_block
from toolrail.core.vocabulary import Block
from toolrail.tools import Document, Image
from toolrail.tools.media import MAX_MEDIA_BYTES

DOWNLOAD_ATTEMPTS = 3
DOWNLOAD_SECONDS = 30.0
"""For all attempts together."""
MAX_DOWNLOAD_BYTES = 20_000_000
"""Telegram gives a bot no larger file."""

_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/avif", "image/bmp")


class UnusableError(Exception):
    """A message cannot be taken in. `kind` and `facts` are those of the line that tells its sender."""

    def __init__(self, kind: str, **facts: object) -> None:
        super().__init__(kind)
        self.kind, self.facts = kind, facts


async def content_of(api: Api, message: telegram.Message) -> list[Any]:
    files = [] if message.text is not None else [await _file(api, message)]
    content = [*_replied_to(message), *files]
    if words := _words(message):
        content.append(quotation("forwarded", words) if _is_by_another(message) else text_block(words))
    return content


def _is_by_another(message: telegram.Message) -> bool:
    """Whether it was forwarded, or written by an inline bot."""
    return bool(message.forward_origin or message.via_bot)


def _replied_to(message: telegram.Message) -> list[Block]:
    """The message that this one answers, or the part of it that the sender picked."""
    earlier = message.reply_to_message
    words = message.quote.text if message.quote else earlier and _words(earlier)
    if earlier and not earlier.forum_topic_created:
        kind: Quoted = "forwarded, replied to" if _is_by_another(earlier) else "replied to"
        return [quotation(kind, words or "(a photo or a file, with no text)")]
    return [quotation("forwarded, replied to", words)] if words else []


def _words(message: telegram.Message) -> str:
    """Its text or caption, with the address after each label that hides one."""
    units = (message.text or message.caption or "").encode("utf-16-le", "surrogatepass")
    links = [(it.offset + it.length, it.url) for it in message.entities or message.caption_entities if it.url]
    for end, url in sorted(links, reverse=True):
        units = units[: 2 * end] + f" ({url})".encode("utf-16-le") + units[2 * end :]
    return units.decode("utf-16-le", "replace")


async def _file(api: Api, message: telegram.Message) -> Image | Document:
    file = message.document
    if message.photo:
        largest = max(message.photo, key=lambda size: size.width)
        return Image(await _fetch(api, largest, MAX_DOWNLOAD_BYTES), "image/jpeg")
    if file and file.mime_type in _IMAGES:
        return Image(await _fetch(api, file, MAX_DOWNLOAD_BYTES), file.mime_type)
    if file and file.mime_type == "application/pdf":
        return Document(await _fetch(api, file, MAX_MEDIA_BYTES), file.mime_type)
    raise UnusableError("telegram_unreadable")


async def _fetch(api: Api, file: telegram.PhotoSize | telegram.Document, limit: int) -> bytes:
    too_large = UnusableError("telegram_too_large", megabytes=limit / 1e6)
    if (file.file_size or 0) > limit:
        raise too_large
    try:
        async with asyncio.timeout(DOWNLOAD_SECONDS):
            data = await _download(api, file.file_id)
    except (DeliveryError, TimeoutError):
        raise UnusableError("telegram_not_received") from None
    if len(data) > limit:
        raise too_large
    return data


async def _download(api: Api, file_id: str) -> bytes:
    for _ in range(DOWNLOAD_ATTEMPTS - 1):
        try:
            return await api.download(file_id)
        except DeliveryError as error:
            if error.final:
                raise
            await asyncio.sleep(max(error.retry_after, 0.5))
    return await api.download(file_id)
