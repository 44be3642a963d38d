"""A Telegram message as the content of a message to the agent."""

import asyncio
from typing import Any

import telegram

from toolrail.channels.telegram.api import Api
from toolrail.config.destinations import DeliveryError
from toolrail.core.transcript import text_block
from toolrail.tools import Document, Image
from toolrail.tools.media import MAX_IMAGE_BYTES, MAX_MEDIA_BYTES

DOWNLOAD_ATTEMPTS = 3
DOWNLOAD_SECONDS = 30.0
"""For all attempts together."""

_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class UnusableError(Exception):
    """A message cannot be taken in. `kind` and `facts` are those of the line that tells its sender."""

    def __init__(self, kind: str, **facts: object) -> None:
        super().__init__(kind)
        self.kind, self.facts = kind, facts


async def content_of(api: Api, message: telegram.Message) -> list[Any]:
    if message.text is not None:
        return [text_block(message.text)]
    caption = [text_block(message.caption)] if message.caption else []
    file = message.document
    if message.photo:
        fitting = [size for size in message.photo if (size.file_size or 0) <= MAX_IMAGE_BYTES]
        largest = max(fitting or message.photo, key=lambda size: size.width)
        return [Image(await _fetch(api, largest, MAX_IMAGE_BYTES), "image/jpeg"), *caption]
    if file and file.mime_type in _IMAGES:
        return [Image(await _fetch(api, file, MAX_IMAGE_BYTES), file.mime_type), *caption]
    if file and file.mime_type == "application/pdf":
        return [Document(await _fetch(api, file, MAX_MEDIA_BYTES), file.mime_type), *caption]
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
