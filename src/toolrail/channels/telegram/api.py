"""The Bot API, with its rate limits obeyed and its token kept out of logs and errors."""

import contextlib
import logging
import re
import time
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

import telegram
from telegram.error import BadRequest, Conflict, Forbidden, InvalidToken, RetryAfter, TelegramError
from telegram.request import HTTPXRequest
from telegram.warnings import PTBDeprecationWarning

from toolrail.channels.addresses import web_address
from toolrail.channels.telegram.markup import Piece
from toolrail.config.destinations import DeliveryError
from toolrail.errors import SetupError
from toolrail.logs import log

T = TypeVar("T")

POLL_SECONDS = 25
_TOKEN = re.compile(r"[0-9]+:[A-Za-z0-9_-]{20,}")


class Button(NamedTuple):
    """A button under a message. `data` comes back when it is pressed."""

    label: str
    data: str


class _Updates(HTTPXRequest):
    """The library parses a batch at once. If one update does not fit, it logs them all and takes none."""

    @staticmethod
    def parse_json_payload(payload: bytes) -> dict[str, Any]:
        answer = HTTPXRequest.parse_json_payload(payload)
        if isinstance(answer.get("result"), list):
            answer["result"] = [_parsable(update) for update in answer["result"]]
        return answer


def _parsable(update: dict[str, Any]) -> dict[str, Any]:
    """The update. Failing that, a message with no content, whose sender is told so, or else only its id."""
    if _parses(update):
        return update
    bare = {"update_id": update["update_id"]}
    log.warning("Update %s is skipped. A newer python-telegram-bot may read it.", update["update_id"])
    match update:
        case {"message": {"message_id": id, "date": date, "chat": chat, "from": sender}}:
            emptied = {**bare, "message": {"message_id": id, "date": date, "chat": chat, "from": sender}}
            if _parses(emptied):
                return emptied
    return bare


def _parses(update: dict[str, Any]) -> bool:
    try:
        telegram.Update.de_json(update)
    except Exception:
        return False
    return True


class Api:
    """One bot's connection. Its methods raise `DeliveryError`, and `SetupError` if the bot cannot work."""

    def __init__(self, token: str, url: str) -> None:
        if not _TOKEN.fullmatch(token):
            raise SetupError(
                "Set TELEGRAM_BOT_TOKEN to the token that @BotFather gave you, as in 1234:AAE..."
            )
        web_address("--api-url", url)
        self.id, _, self._secret = token.partition(":")
        self._token, self._url = token, url.rstrip("/")
        self._quiet_until: dict[int | None, float] = {}

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        with _hidden_from_logs(self._hide):
            # As functions, since the library would read braces in a text as a template.
            self.bot = telegram.Bot(
                self._token,
                base_url=lambda token: f"{self._url}/bot{token}",
                base_file_url=lambda token: f"{self._url}/file/bot{token}",
                request=HTTPXRequest(connection_pool_size=64, read_timeout=20, pool_timeout=20),
                get_updates_request=_Updates(connection_pool_size=1),
            )
            try:
                await self._greet()
                yield
            finally:
                await self.bot.shutdown()

    async def _greet(self) -> None:
        try:
            await self._as_bot(self.bot.initialize)
        except DeliveryError as error:
            raise SetupError(f"The bot cannot start; check the network and --api-url. {error}") from None

    async def updates(self, offset: int | None) -> Sequence[telegram.Update]:
        """Waits for updates. Asking from `offset` on acknowledges all before it."""
        kinds = ["message", "edited_message", "callback_query"]
        return await self._as_bot(
            partial(self.bot.get_updates, offset, timeout=POLL_SECONDS, allowed_updates=kinds)
        )

    async def send(self, chat: int, piece: Piece, buttons: Sequence[Button] = ()) -> telegram.Message:
        row = [telegram.InlineKeyboardButton(label, callback_data=data) for label, data in buttons]
        send = partial(
            self.bot.send_message,
            chat,
            piece.text,
            entities=[telegram.MessageEntity(type, start, end - start) for type, start, end in piece.styles],
            reply_markup=telegram.InlineKeyboardMarkup([row]) if row else None,
            # For a preview Telegram fetches the address, which would hand out whatever Claude put in it.
            link_preview_options=telegram.LinkPreviewOptions(is_disabled=True),
        )
        return await self.call(chat, send)

    async def download(self, file_id: str) -> bytes:
        file = await self.call(None, partial(self.bot.get_file, file_id))
        return bytes(await self.call(None, file.download_as_bytearray))

    async def call(self, chat: int | None, request: Callable[[], Awaitable[T]]) -> T:
        """Makes a request, unless Telegram has asked for quiet in that chat."""
        now = time.monotonic()
        self._quiet_until = {id: until for id, until in self._quiet_until.items() if until > now}
        if chat in self._quiet_until:
            raise DeliveryError("Telegram has asked for a pause.", retry_after=self._quiet_until[chat] - now)
        try:
            return await request()
        except TelegramError as error:
            raise self._failure(chat, error) from None

    async def _as_bot(self, request: Callable[[], Awaitable[T]]) -> T:
        """Makes a request that the bot cannot do without."""
        try:
            return await request()
        except InvalidToken:
            raise SetupError(
                "Telegram refuses the token. Check TELEGRAM_BOT_TOKEN with @BotFather."
            ) from None
        except TelegramError as error:
            # The other conflict is with a second process, as during a restart, and passes.
            if isinstance(error, Conflict) and "webhook" in error.message.lower():
                raise SetupError(
                    "This bot has a webhook, so nobody can ask for its updates. Use another bot, or "
                    f'remove the webhook: curl "{self._url}/bot$TELEGRAM_BOT_TOKEN/deleteWebhook"'
                ) from None
            raise self._failure(None, error) from None

    def _failure(self, chat: int | None, error: TelegramError) -> DeliveryError:
        text = f"Telegram: {self._hide(str(error))}"
        if not isinstance(error, RetryAfter):
            # A user who has blocked the bot, or a chat that does not exist, will not change by trying.
            return DeliveryError(text, final=isinstance(error, Forbidden | BadRequest))
        with warnings.catch_warnings(action="ignore", category=PTBDeprecationWarning):
            wait = error.retry_after
        seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
        self._quiet_until[chat] = time.monotonic() + seconds
        return DeliveryError(text, retry_after=seconds)

    def _hide(self, text: str) -> str:
        return text.replace(self._secret, "[token]")


async def if_possible(request: Awaitable[T]) -> T | None:
    """For what is only a courtesy, such as a typing sign, and so is neither stored nor tried again."""
    try:
        return await request
    except DeliveryError as error:
        log.info("%s", error)
        return None


@contextlib.contextmanager
def _hidden_from_logs(hide: Callable[[str], str]) -> Iterator[None]:
    """Checks every log record as it is made, since the token is in each URL and libraries log those."""
    make_record = logging.getLogRecordFactory()

    def make_safe_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        try:
            whole = logging.Formatter().format(record)
        except Exception:  # a faulty log call, which its handler will report
            return record
        if (safe := hide(whole)) != whole:
            record.msg = record.message = safe
            record.args = record.exc_info = record.exc_text = record.stack_info = None
        return record

    logging.setLogRecordFactory(make_safe_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_record)
