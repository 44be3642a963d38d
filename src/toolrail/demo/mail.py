"""Email: over SMTP if TOOLRAIL_DEMO_SMTP is set, else as .eml files in an outbox."""

import os
import smtplib
import ssl
from contextlib import closing
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from urllib.parse import unquote, urlsplit

from toolrail import ToolError, TransientError

SENDER = "support@example.org"


def send(to: str, subject: str, body: str, *, key: str, outbox: Path) -> None:
    message = EmailMessage()
    # The email package decodes "=?utf-8?...?=" in a header, and that could hide a line break.
    message["Subject"] = subject.replace("=?", "= ?")
    message["From"], message["To"] = SENDER, to
    message["Date"], message["Message-ID"] = formatdate(), f"<{key}@example.org>"
    message.set_content(body, cte="quoted-printable")
    if url := os.environ.get("TOOLRAIL_DEMO_SMTP"):
        with closing(_connect(url)) as server:
            try:
                server.send_message(message, SENDER, [to])
            except (smtplib.SMTPRecipientsRefused, smtplib.SMTPResponseException) as error:
                raise ToolError("The mail server refused the email, so it was not sent.") from error
    else:
        outbox.mkdir(parents=True, exist_ok=True)
        (outbox / f"{key}.eml").write_bytes(bytes(message))


def _connect(url: str) -> smtplib.SMTP:
    """Until it is connected nothing can have been sent, so a failure here is safe to retry."""
    try:
        parts, tls = urlsplit(url), ssl.create_default_context()
        if parts.scheme not in ("smtp", "smtps") or not parts.hostname:
            raise ValueError("no scheme or no host")
        if parts.scheme == "smtps":
            server: smtplib.SMTP = smtplib.SMTP_SSL(parts.hostname, parts.port or 0, timeout=8, context=tls)
        else:
            server = smtplib.SMTP(parts.hostname, parts.port or 0, timeout=8)
        if parts.username:
            if parts.scheme == "smtp":
                server.starttls(context=tls)  # a password is never sent in the clear
            server.login(unquote(parts.username), unquote(parts.password or ""))
    except OSError as error:
        raise TransientError("The mail server cannot be reached, or refused the login.") from error
    except ValueError as error:
        raise ToolError("Email is not set up: TOOLRAIL_DEMO_SMTP must be like smtp://host:25.") from error
    return server
