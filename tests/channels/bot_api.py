"""A stand-in for Telegram's Bot API on a loopback port: the few methods that the bot uses.

It follows the API's documentation as remembered, and was never compared with Telegram itself.
"""

import contextlib
import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote

from tests.channels.receivers import serving

TOKEN = "4242:AAE-a-made-up-token-for-the-stand-in"
BOT = {"id": 4242, "is_bot": True, "first_name": "Shop", "username": "shop_bot"}
_STRUCTURED = {"chat_id", "message_id", "offset", "entities", "reply_markup", "link_preview_options"}


class Refusal(Exception):
    def __init__(self, status, description, **parameters):
        self.status = status
        self.body = {"ok": False, "error_code": status, "description": description}
        self.body |= {"parameters": parameters} if parameters else {}


def units(text):
    return len(text.encode("utf-16-le")) // 2


class BotApi:
    def __init__(self):
        self.updates = []
        """Those that the bot has not acknowledged."""
        self.messages = []
        """Those that the bot has sent, as they are now."""
        self.requests = []
        self.blocked = set()
        self.before = lambda method, fields: None
        """Called for each request. It may raise a `Refusal`."""
        self._files = {}
        self._update_ids, self._message_ids = itertools.count(7000), itertools.count(1)
        self._news = threading.Condition()

    @contextlib.contextmanager
    def serve(self):
        api = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode())
                status, body = api._answer(unquote(self.path), dict(form))
                with contextlib.suppress(ConnectionError):  # the bot was stopped during a poll
                    self.send_response(status)
                    self.send_header("content-length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_POST

        with serving(Handler) as self.url:
            yield self

    # What people do.

    def write(self, user, text=None, *, chat=None, **fields):
        message = {**self._message(chat or {"id": user, "type": "private"}), "from": _person(user), **fields}
        return self.push({"message": message | ({} if text is None else {"text": text})})

    def file(self, data, **fields):
        id = f"file{len(self._files)}"
        self._files[id] = data
        return {"file_id": id, "file_unique_id": id, "file_size": len(data), **fields}

    def press(self, user, message, label=None, *, data=None):
        if data is None:
            [data] = [it["callback_data"] for it in buttons(message) if it["text"] == label]
        press = {"id": f"press{next(self._update_ids)}", "from": _person(user), "chat_instance": "1"}
        self.push({"callback_query": {**press, "message": dict(message), "data": data}})
        return press["id"]

    def push(self, update):
        update = {"update_id": next(self._update_ids), **update}
        with self._news:
            self.updates.append(update)
            self._news.notify_all()
        return update

    # What people see.

    def chat(self, user):
        return [message for message in self.messages if message["chat"]["id"] == user]

    def texts(self, user):
        return [message["text"] for message in self.chat(user)]

    def cards(self, user):
        return [message for message in self.chat(user) if buttons(message)]

    def asked(self, method):
        return [fields for name, fields in self.requests if name == method]

    def answer_to(self, press):
        answers = self.asked("answerCallbackQuery")
        return next((it["text"] for it in answers if it["callback_query_id"] == press), None)

    # The API.

    def _answer(self, path, form):
        prefix, _, method = path.rpartition("/")
        fields = {key: json.loads(value) if key in _STRUCTURED else value for key, value in form.items()}
        try:
            if prefix not in (f"/bot{TOKEN}", f"/file/bot{TOKEN}"):
                raise Refusal(401, "Unauthorized")
            self.requests.append((method, fields))
            self.before(method, fields)
            if prefix.startswith("/file/"):
                return 200, self._files[method]
            if fields.get("chat_id") in self.blocked:
                raise Refusal(403, "Forbidden: bot was blocked by the user")
            return 200, json.dumps({"ok": True, "result": getattr(self, f"_{method}")(**fields)}).encode()
        except Refusal as refusal:
            return refusal.status, json.dumps(refusal.body).encode()

    def _message(self, chat):
        return {"message_id": next(self._message_ids), "date": int(time.time()), "chat": chat}

    def _getMe(self):
        return BOT

    def _getUpdates(self, offset=0, **_):
        with self._news:
            self.updates[:] = [update for update in self.updates if update["update_id"] >= offset]
            self._news.wait_for(lambda: self.updates, timeout=1)
            return self.updates[:100]

    def _getFile(self, file_id):
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": file_id}

    def _sendMessage(self, chat_id, text="", **fields):
        if not text.strip():
            raise Refusal(400, "Bad Request: message text is empty")
        if units(text) > 4096:
            raise Refusal(400, "Bad Request: message is too long")
        if any(it["offset"] + it["length"] > units(text) for it in fields.get("entities", ())):
            raise Refusal(400, "Bad Request: entity ends after the end of the text")
        if any(len(it["callback_data"].encode()) > 64 for it in buttons(fields)):
            raise Refusal(400, "Bad Request: BUTTON_DATA_INVALID")
        message = {**self._message({"id": chat_id, "type": "private"}), "from": BOT, "text": text, **fields}
        self.messages.append(message)
        return message

    def _sent(self, chat_id, message_id):
        for message in self.chat(chat_id):
            if message["message_id"] == message_id:
                return message
        raise Refusal(400, "Bad Request: message to edit not found")

    def _editMessageText(self, chat_id, message_id, text, **_):
        self._sent(chat_id, message_id)["text"] = text
        return self._sent(chat_id, message_id)

    def _editMessageReplyMarkup(self, chat_id, message_id):
        self._sent(chat_id, message_id).pop("reply_markup", None)
        return self._sent(chat_id, message_id)

    def _deleteMessage(self, chat_id, message_id):
        self.messages.remove(self._sent(chat_id, message_id))
        return True

    def _sendChatAction(self, **_):
        return True

    def _answerCallbackQuery(self, **_):
        return True


def buttons(message):
    return [button for row in message.get("reply_markup", {}).get("inline_keyboard", ()) for button in row]


def _person(id):
    return {"id": id, "is_bot": False, "first_name": "Someone"}
