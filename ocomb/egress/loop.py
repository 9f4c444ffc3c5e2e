"""A small event loop: coroutines that wait for sockets, on one epoll in a thread of its own.

It does so little because a short tunnel costs the kernel only 100 microseconds, and all else shows.
A socket that is said to be ready may not be: whoever waits tries again.
"""

import math
import os
import select
import socket
import threading
import traceback
from collections.abc import Callable, Coroutine, Generator
from contextlib import ExitStack, suppress
from time import monotonic
from types import coroutine
from typing import Self, TypeVar

from ocomb.egress import crew

CHUNK = 1 << 16
READ, WRITE = select.EPOLLIN, select.EPOLLOUT
FOREVER = math.inf

_BROKEN = select.EPOLLERR | select.EPOLLHUP

T = TypeVar("T")
Task = Coroutine[None, None, None]
Pause = Generator[None, None, T]

_thread = threading.local()


def current() -> "Loop":
    loop: Loop = _thread.loop
    return loop


class Loop:
    """Runs `tasks` and those that they spawn. Only `stop` is for other threads."""

    def __init__(self, *tasks: Task) -> None:
        self.running: Task
        self.streams: dict[int, Stream] = {}
        self.alarm = FOREVER  # No wait times out before this.
        self._joiners: dict[Task, Task | None] = dict.fromkeys(tasks)
        self._called_back: list[Task] = []
        self._stopped = False
        self._lock = threading.Lock()
        with ExitStack() as undo:
            undo.callback(self._cancel_all)
            self.epoll = undo.enter_context(select.epoll())
            self._bell = os.eventfd(0)
            undo.callback(os.close, self._bell)
            self.epoll.register(self._bell, READ)
            self._thread = crew.start_thread(self._run)
            self._undo = undo.pop_all()

    def stop(self) -> None:
        """When this returns, every task has been cancelled."""
        with self._lock:
            self._stopped = True
            os.eventfd_write(self._bell, 1)
        self._thread.join()
        self._undo.close()

    def spawn(self, task: Task) -> None:
        """Run `task` up to its first wait, and from then on beside its parent."""
        parent = self.running
        self._joiners[task] = None
        self._resume(task)
        self.running = parent

    @coroutine
    def join(self, task: Task) -> Pause[None]:
        if task in self._joiners:
            self._joiners[task] = self.running
            yield

    @coroutine
    def in_thread(self, call: Callable[[], T]) -> Pause[T]:
        task, results, errors = self.running, list[T](), list[Exception]()

        def job() -> None:
            try:
                results.append(call())
            except Exception as error:
                errors.append(error)
            with self._lock:
                if not self._stopped:
                    self._called_back.append(task)
                    os.eventfd_write(self._bell, 1)

        crew.run(job)
        yield
        if errors:
            raise errors.pop()
        return results[0]

    def _run(self) -> None:
        _thread.loop = self
        for task in list(self._joiners):
            self._resume(task)
        while not self._stopped:
            if (patience := self.alarm - monotonic()) <= 0:
                self._time_out()
                continue
            for descriptor, events in self.epoll.poll(None if patience == FOREVER else patience):
                if self._stopped:
                    return
                if stream := self.streams.get(descriptor):
                    self._wake(stream, READ | WRITE if events & _BROKEN else events)
                elif descriptor == self._bell:
                    os.eventfd_read(self._bell)
                    while self._called_back:
                        self._resume(self._called_back.pop(0))

    def _wake(self, stream: "Stream", events: int) -> None:
        # A socket stays watched until that proves needless, which spares two system calls for each read.
        if not events & (awaited := sum(stream.waiting)):
            stream.watch(awaited)
        for event in (READ, WRITE):
            if events & event and event in stream.waiting:
                task, _ = stream.waiting.pop(event)
                self._resume(task)

    def _time_out(self) -> None:
        now, self.alarm = monotonic(), FOREVER
        for stream in list(self.streams.values()):
            for event, (task, deadline) in list(stream.waiting.items()):
                if deadline > now:
                    self.alarm = min(self.alarm, deadline)
                else:
                    del stream.waiting[event]
                    self._resume(task, TimeoutError())

    def _resume(self, task: Task, error: Exception | None = None) -> None:
        self.running = task
        try:
            if error:
                task.throw(error)
            else:
                task.send(None)
            return
        except StopIteration:
            pass
        except Exception:
            traceback.print_exc()
        if joiner := self._joiners.pop(task):
            self._resume(joiner)

    def _cancel_all(self) -> None:
        while self._joiners:
            self._joiners.popitem()[0].close()


class Stream:
    """A socket on this thread's loop. One task may wait to read it, and one to write."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.loop = current()
        self.timeout = FOREVER
        self.waiting: dict[int, tuple[Task, float]] = {}
        self._watched = 0
        self.loop.streams[connection.fileno()] = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        del self.loop.streams[self.socket.fileno()]
        self.socket.close()

    def cut(self) -> None:
        """End the connection, and so every wait for it. Any thread may."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def watch(self, events: int) -> None:
        if events == self._watched:
            return
        if not events:
            self.loop.epoll.unregister(self.socket)
        elif self._watched:
            self.loop.epoll.modify(self.socket, events)
        else:
            self.loop.epoll.register(self.socket, events)
        self._watched = events

    @coroutine
    def ready(self, event: int, timeout: float) -> Pause[None]:
        """Always lets the other tasks have a turn."""
        loop, deadline = self.loop, monotonic() + timeout
        self.watch(self._watched | event)
        loop.alarm = min(loop.alarm, deadline)
        self.waiting[event] = loop.running, deadline
        yield

    async def receive(self, most: int = CHUNK, *, expected: bool = False) -> bytes:
        """With `expected`, bytes that are there already come without a wait."""
        if not expected:
            await self.ready(READ, self.timeout)
        while True:
            try:
                return self.socket.recv(most)
            except BlockingIOError:
                await self.ready(READ, self.timeout)

    async def send(self, data: bytes) -> None:
        while data:
            try:
                data = data[self.socket.send(data) :]
            except BlockingIOError:
                await self.ready(WRITE, self.timeout)
