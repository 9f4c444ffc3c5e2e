"""dbus-next with its two faults mended. Import it from here and from nowhere else."""

import array
import asyncio
import socket
import typing
from collections import deque
from typing import Any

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
    """Waits for a full socket to drain, where dbus-next's own writer drops the connection."""

    def __init__(self, bus: Any) -> None:
        self._bus = bus
        self._queue: deque[tuple[bytearray, list[int], asyncio.Future[None] | None]] = deque()

    def schedule_write(self, message: Any = None, sent: asyncio.Future[None] | None = None) -> None:
        if message is not None:
            self._queue.append((bytearray(message._marshall(True)), [*(message.unix_fds or ())], sent))
        if self._bus.unique_name and self._bus.connected:
            self._drain()

    def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while self._queue:
                unsent, descriptors, sent = self._queue[0]
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))]
                del unsent[: self._bus._sock.sendmsg([unsent], rights if descriptors else [])]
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
