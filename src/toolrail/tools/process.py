"""Runs a program in a process group of its own, and keeps a bounded part of what it prints."""

import asyncio
import codecs
import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from toolrail.core.backoff import LOOK_AGAIN
from toolrail.core.terminal_codes import without_escapes
from toolrail.errors import ToolError

MAX_OUTPUT_BYTES = 1_000_000
"""Far more than a result can hold, so that a value split here never reaches Claude or the log."""
LINGER_SECONDS = 1.0
"""How long output is awaited from children that a program has left running."""
_WIDE = re.compile("(?:[^\0]\0){6}|(?:[^\0]\0\0\0){3}")  # ASCII in UTF-16 or UTF-32 is valid UTF-8 too


class Printed(NamedTuple):
    """The start of what a program wrote to one stream, and how many bytes that was in all."""

    start: bytes
    size: int

    def text(self, encoding: str) -> str:
        """Raises `UnicodeError`, since redaction would miss the values in a garbled text."""
        is_whole = self.size == len(self.start)
        text = codecs.getincrementaldecoder(encoding)().decode(self.start, final=is_whole)
        if _WIDE.search(text):
            raise UnicodeError
        text = without_escapes(text.removeprefix("\ufeff"))
        return (
            text if is_whole else f"[The program printed {self.size:,} bytes. This is their start.]\n{text}"
        )


class Ended(NamedTuple):
    """A program's exit code, which is negative for a signal, and what it printed."""

    code: int
    stdout: Printed
    stderr: Printed


class _Capture(asyncio.Protocol):
    """Keeps the start of one stream. The rest is read and counted, so that the program never blocks."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._kept = bytearray()
        self._size = 0

    def data_received(self, data: bytes) -> None:
        self._kept += data[: MAX_OUTPUT_BYTES - len(self._kept)]
        self._size += len(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def printed(self) -> Printed:
        return Printed(bytes(self._kept), self._size)


async def run_program(
    argv: Sequence[str], env: Mapping[str, str], cwd: Path, success: Collection[int]
) -> Ended:
    """Runs a program to its end. If it fails or this task is cancelled, its whole group is killed."""
    # Not asyncio's subprocess: its start can be cancelled half-way, and its wait() also waits for children.
    try:
        process = subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise ToolError(f"The program could not be started: {error.strerror}.") from error
    loop = asyncio.get_running_loop()
    async with contextlib.AsyncExitStack() as pipes:
        try:
            out_pipe, stdout = await loop.connect_read_pipe(_Capture, process.stdout)
            pipes.callback(out_pipe.close)
            error_pipe, stderr = await loop.connect_read_pipe(_Capture, process.stderr)
            pipes.callback(error_pipe.close)
            await _exit_of(process)
        finally:
            if process.returncode not in success:
                # The group may be empty already, or hold only what sudo has started.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                await _exit_of(process)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                await stdout.closed.wait()
                await stderr.closed.wait()
    return Ended(process.returncode, stdout.printed(), stderr.printed())


async def _exit_of(process: subprocess.Popen[bytes]) -> None:
    await LOOK_AGAIN.until(lambda: process.poll() is not None)
