"""dbus-next with its faults mended. Import it from here and from nowhere else."""

import array
import asyncio
import socket
import typing
from collections import deque
from typing import Any

from ocomb.errors import Unavailable

# dbus-next imports this name, which Python 3.15 removed, for decorators that we do not use.
typing.no_type_check_decorator = lambda decorator: decorator  # type: ignore[attr-defined, unused-ignore]

from dbus_next.aio.message_bus import MessageBus  # noqa: E402
from dbus_next.constants import MessageFlag, MessageType, NameFlag, RequestNameReply  # noqa: E402
from dbus_next.message import Message  # noqa: E402
from dbus_next.signature import Variant  # noqa: E402

__all__ = [
    "Message",
    "MessageBus",
    "MessageFlag",
    "MessageType",
    "NameFlag",
    "RequestNameReply",
    "Variant",
    "close",
    "connect",
]

# dbus-daemon's default. A bus disconnects whoever sends a message, or an array, past its limit.
LARGEST_MESSAGE = 32 << 20
LARGEST_BACKLOG = 2 * LARGEST_MESSAGE


async def connect(address: str | None = None) -> MessageBus:
    """Connect to `address`, or to the session bus."""
    bus: Any = MessageBus(bus_address=typing.cast(str, address), negotiate_unix_fd=True)
    bus._writer = _PatientWriter(bus)
    return typing.cast(MessageBus, await bus.connect())


def close(bus: Any) -> None:
    """dbus-next only shuts its socket down, and leaves the descriptor to the garbage collector."""
    bus.disconnect()
    bus._finalize()
    bus._stream.close()
    bus._sock.close()


class _PatientWriter:
    """Waits for a full socket to drain, where dbus-next's own writer drops the connection.

    It refuses a message that is too large for the bus, or that would make the wait unbounded.
    """

    def __init__(self, bus: Any) -> None:
        self._bus = bus
        self._backlog = 0
        self._queue: deque[tuple[bytearray, list[int], asyncio.Future[None] | None]] = deque()

    def schedule_write(self, message: Any = None, sent: asyncio.Future[None] | None = None) -> None:
        if message is not None:
            unsent = bytearray(message._marshall(True))
            if len(unsent) > LARGEST_MESSAGE:
                raise Unavailable("the answer is too large for the bus", "ask for less at a time")
            if self._backlog > LARGEST_BACKLOG:
                raise Unavailable("the bus is not taking messages", "try again")
            self._backlog += len(unsent)
            self._queue.append((unsent, [*(message.unix_fds or ())], sent))
        if self._bus.unique_name and self._bus.connected:
            self._drain()

    def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while self._queue:
                unsent, descriptors, sent = self._queue[0]
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))]
                written = self._bus._sock.sendmsg([unsent], rights if descriptors else [])
                del unsent[:written]
                self._backlog -= written
                descriptors.clear()
                if not unsent:
                    self._queue.popleft()
                    if sent and not sent.done():
                        sent.set_result(None)
            loop.remove_writer(self._bus._fd)
        except BlockingIOError:
            loop.add_writer(self._bus._fd, self._drain)
        except OSError as error:
            self._bus._finalize(error)
