"""Carry our standard streams and terminal into a cell.

The cell never holds a descriptor of the keeper's: through /proc/self/fd it could reopen an input
file for writing, or write into the pipe that a shell is reading its script from. It gets fresh pipes
and a fresh pty, and threads copy between the two.
"""

import fcntl
import os
import select
import signal
import stat
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from ocomb.cli.progress import in_foreground

CHUNK = 1 << 20
PAGE = 4096
_OUTPUT_FLAGS = 1


class Streams:
    """`theirs` are the cell's standard input, output and error."""

    def __init__(self) -> None:
        self.terminal = os.isatty(0) and os.isatty(1) and in_foreground(0)
        self._outputs: list[tuple[int, int]] = []
        self._screen = next((fd for fd in (1, 2) if os.isatty(fd)), None)
        if self._screen:
            self._pty, console = os.openpty()
            modes = termios.tcgetattr(self._screen)
            if not self.terminal:
                modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # Our own terminal still does that work.
            termios.tcsetattr(console, termios.TCSANOW, modes)
            self._resize()
            self._outputs.append((self._pty, self._screen))
        stdin, self._input = (console, self._pty) if self.terminal else os.pipe()
        stdout = console if os.isatty(1) else self._output_pipe(1)
        stderr = stdout if os.path.sameopenfile(1, 2) else console if os.isatty(2) else self._output_pipe(2)
        self.theirs = (stdin, stdout, stderr)

    def flow(self) -> None:
        """Once the daemon has `theirs`, copy until the cell has ended and its last output is passed on."""
        for descriptor in set(self.theirs):
            os.close(descriptor)
        with ExitStack() as stack:
            if self._screen:
                signal.signal(signal.SIGWINCH, lambda *_: self._resize())
            if self.terminal:
                import tty

                stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
                tty.setraw(0, termios.TCSADRAIN)
                _thread(_copy, 0, self._pty)
            else:
                self._feeder = _thread(_feed, self._input)
            copiers = [_thread(_drain, *pair, pair[1] == self._screen) for pair in self._outputs]
            for copier in copiers:
                copier.join()

    def settle(self) -> None:
        """The cell has ended. The feeder may have yet to take what it lent, or be stuck on shared input."""
        if not self.terminal:
            self._feeder.join(1)

    def _output_pipe(self, ours: int) -> int:
        reading, writing = os.pipe()
        self._outputs.append((reading, ours))
        return writing

    def _resize(self) -> None:
        with suppress(OSError, termios.error):
            termios.tcsetwinsize(self._pty, termios.tcgetwinsize(self._screen or 1))


def _thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _copy(source: int, target: int, *, sparing: bool = False) -> None:
    """Either end may have been left non-blocking by whoever shares it."""
    watched = [target] if sparing else []
    with suppress(OSError):
        while _await_input(source, *watched) and (unsent := memoryview(os.read(source, CHUNK))):
            while unsent:
                try:
                    unsent = unsent[os.write(target, unsent) :]
                except BlockingIOError:
                    select.select([], [target], [])


def _await_input(source: int, *pipes: int) -> bool:
    """False once one of `pipes` has no reader: what comes then is for the next program."""
    poll = select.poll()
    poll.register(source, select.POLLIN)
    for pipe in pipes:
        poll.register(pipe, 0)
    return all(descriptor == source for descriptor, _ in poll.poll())


def _drain(source: int, target: int, is_pty: bool) -> None:
    _copy(source, target)
    if not is_pty:
        os.close(source)  # If our reader has gone, the command gets its SIGPIPE.


def _feed(pipe: int) -> None:
    with suppress(OSError), open(pipe, "wb"):
        if (not os.isatty(0) or in_foreground(0)) and _is_wanted(pipe):
            with suppress(OSError):  # It is only for speed.
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 16 * PAGE)
            _copy(0, pipe, sparing=True)


def _is_wanted(pipe: int) -> bool:
    """Lend the command its first page of input, and take from the source only what was read.

    So `while read x; do ocomb run -- cmd "$x"; done` keeps its list.
    """
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PAGE)  # With one slot, writable means empty.
    poll, taken = select.poll(), 0
    poll.register(pipe, select.POLLOUT)
    while taken < PAGE and (lent := _lend(pipe)):
        if poll.poll()[0][1] & select.POLLERR:
            unread = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
            os.read(0, max(0, lent - unread))
            return False
        taken += len(os.read(0, lent))
    return True


def _lend(pipe: int) -> int:
    """Copy input without taking it, where its kind allows that."""
    mode = os.fstat(0).st_mode
    if stat.S_ISREG(mode):
        return os.write(pipe, os.pread(0, PAGE, os.lseek(0, 0, os.SEEK_CUR)))
    if stat.S_ISFIFO(mode) and _await_input(0, pipe):
        import ctypes

        return max(0, int(ctypes.CDLL(None).tee(0, pipe, PAGE, 0)))
    return 0
