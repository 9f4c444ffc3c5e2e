"""The usher forks nurses; a nurse builds one cell, tends it, and outlives it by a moment.

Entering a user namespace takes a single-threaded process and cannot be undone, so the daemon
cannot do this work. A nurse is also what keeps a cell from outliving its daemon: it adopts every
orphan, and kills them all when the command ends or the daemon hangs up. It then stays until the
daemon has read the cgroup's last counters, and holds the mounts meanwhile, because unmounting an
overlay syncs a whole file system.

    daemon                          nurse
                                    its pid
    Walls                    ──►    (it starts bwrap now, where the kernel lets a gate knock)
    "due"                    ──►    (only now does it look at anything that the cell will see)
    Order, stdio             ──►    "taken", with the listener of `traps` where the kernel allows one
                                    the command's pid and the listeners, or a Refusal
    "go"
    an address family        ──►    "socket", and one that belongs to the cell's network
    "end", or nothing        ──►    the exit code or "terminated", once no process is left

Both ends are ocomb's own and no cell can reach either, so they speak pickle. The usher and a spare
stay in an idle hive's memory, so this module imports no library.
"""

import errno
import fcntl
import os
import pickle
import select
import signal
import socket
import struct
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ocomb import kernel
from ocomb.errors import Refusal, Unavailable
from ocomb.propolis import traps
from ocomb.propolis.cell import view
from ocomb.propolis.mounts import Mount
from ocomb.text import harmless

# What the enclosure and the gate find open. dash can name no descriptor above 9.
GATE_FD, STDIO_FDS, SCRIPT_FD, FILE_FDS = 3, (4, 5, 6), 7, (8, 9)

Address = tuple[str, int] | str


class Walls(NamedTuple):
    """How to start an enclosure, with `files` on FILE_FDS. `edition` changes when its program does.

    `system` is what it shows whatever the cycle. Without that, there are no namespaces to enter.
    """

    argv: Sequence[str]
    env: Mapping[str, str] = {}
    files: Sequence[bytes] = ()
    edition: int = 0
    system: Sequence[Mount] = ()
    scratch_size: int = 0

    @property
    def is_bwrap(self) -> bool:
        return self.argv[0].endswith("/bwrap")


class Order(NamedTuple):
    """What is particular to a cycle. `script` is the gate's."""

    script: bytes
    listen: Sequence[Address]
    mounts: Sequence[Mount] = ()


def send(line: socket.socket, message: object, fds: Sequence[int] = ()) -> None:
    """A message travels as a file, so that its size does not matter and sending never waits."""
    with open(memory_file(pickle.dumps(message)), "rb") as file:
        socket.send_fds(line, [b"."], [file.fileno(), *fds])


def receive(line: socket.socket) -> tuple[Any, list[int]]:
    """The next message and its descriptors; None once the other end is gone."""
    try:
        # socket.recv_fds ignores its flags.
        _, extras, _, _ = line.recvmsg(1, socket.CMSG_SPACE(4 * 253), socket.MSG_CMSG_CLOEXEC)
    except ConnectionResetError:
        extras = []
    if not extras:
        return None, []
    first, *fds = memoryview(extras[0][2]).cast("i")
    with open(first, "rb") as file:
        return pickle.load(file), fds


def memory_file(content: bytes) -> int:
    fd = kernel.memfd_create("ocomb")
    os.pwrite(fd, content, 0)
    return fd


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_bytes().split())
    return found


def usher() -> None:
    """Fork a nurse for each socket that arrives on standard input, until the daemon is gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.umask(0o022)
    daemon = socket.socket(fileno=0)
    while fds := receive(daemon)[1]:
        if os.fork() == 0:
            os.dup2(memory_file(b""), daemon.detach())
            _Nurse(socket.socket(fileno=fds[0])).serve()
        os.close(fds[0])


class _Nurse:
    def __init__(self, daemon: socket.socket) -> None:
        self._daemon = daemon
        self._enclosure = 0
        self._exit_code: int | None = None
        self._terminated = False
        self._gate, self._gate_inside = socket.socketpair()
        self._gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._signals, wake = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._note_termination)
        os.setsid()
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)

    def serve(self) -> NoReturn:
        try:
            with suppress(ConnectionError, EOFError):
                send(self._daemon, os.getpid())
                send(self._daemon, self._oversee())
                while receive(self._daemon)[0]:
                    pass
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)

    def _oversee(self) -> object:
        try:
            self._build()
            self._obey()
        except Refusal as refusal:
            return refusal
        except OSError as error:
            if error.errno == errno.ENOSYS:
                return _failure("it needs the mount calls of Linux 5.12")
            where = f"{harmless(str(error.filename))}: " if error.filename else ""
            return _failure(f"{where}{error.strerror}")
        finally:
            self._sweep()
        return "terminated" if self._terminated else self._exit_code

    def _note_termination(self, *_: object) -> None:
        self._terminated = True

    def _build(self) -> None:
        walls, _ = self._next_request()
        listener = traps.install() if walls.system else None
        if listener is not None and walls.is_bwrap:
            gate = self._raise(walls, [])
            self._next_request()
            workshop = _open_workshop(gate, walls)
            order, stdio = self._next_request()
            self._expect(listener)
            _answer_knock(listener, [*stdio, memory_file(order.script)])
            self._take_order(listener)
        else:
            self._next_request()
            order, stdio = self._next_request()
            self._take_order(listener)  # podman renames files as it starts.
            gate = self._raise(walls, [*stdio, memory_file(order.script)])
            workshop = _open_workshop(gate, walls)
        if workshop:
            workshop.assemble(order.mounts)
            workshop.furnish()
        self._hand_over(gate, [_listen(address) for address in order.listen])

    def _next_request(self) -> tuple[Any, list[int]]:
        self._expect(self._daemon.fileno())
        if (request := receive(self._daemon))[0] is None:
            raise EOFError
        return request

    def _expect(self, fd: int) -> None:
        if not self._readable(fd):
            raise EOFError

    def _take_order(self, listener: int | None) -> None:
        """From here on no other nurse can stand in, since an overlay can be mounted only once."""
        send(self._daemon, "taken", [] if listener is None else [listener])
        if listener is not None:
            os.close(listener)

    def _raise(self, walls: Walls, gifts: list[int]) -> int:
        """Start the enclosure, and return the pid of its gate. Without `gifts`, that will knock for them."""
        complaints = memory_file(b"")
        gifts = gifts or [memory_file(b"") for _ in (*STDIO_FDS, SCRIPT_FD)]
        given = [complaints, complaints, self._gate_inside.fileno(), *gifts, *map(memory_file, walls.files)]
        aside = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 10) for fd in given]
        program = walls.argv[0]
        if os.getuid() == 0 and walls.is_bwrap:
            # Root's cell owns whatever /proc/1/exe leads to (CVE-2019-5736), so let that be a copy.
            copy = fcntl.fcntl(memory_file(Path(program).read_bytes()), fcntl.F_DUPFD_CLOEXEC, 10)
            program = f"/proc/self/fd/{copy}"
        # When memory runs out, the kernel is to pick the cell rather than its nurse or the daemon.
        score = Path("/proc/self/oom_score_adj")
        usual = score.read_bytes()
        score.write_bytes(b"1000")
        self._enclosure = os.posix_spawnp(
            program,
            list(walls.argv),
            walls.env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(aside, 1)],
            setsigdef=signal.valid_signals(),
            setsigmask=(),
        )
        with suppress(PermissionError):
            score.write_bytes(usual)
        for fd in (*aside, *gifts):
            os.close(fd)
        if not self._readable(self._gate.fileno()):
            raise _failure(harmless(os.pread(complaints, 2000, 0).strip()) or f"{walls.argv[0]} was killed")
        # The kernel says who wrote, as a pid of our own namespace.
        credentials = self._gate.recvmsg(1, socket.CMSG_SPACE(12))[1][0][2]
        return int(struct.unpack("iII", credentials)[0])

    def _obey(self) -> None:
        while self._readable(self._daemon.fileno()):
            match receive(self._daemon)[0]:
                case "go":
                    self._gate.send(b"go\n")
                case socket.AddressFamily() as family:
                    made = []
                    with suppress(OSError):
                        made.append(socket.socket(family))
                    self._hand_over("socket", made)
                case _:
                    return

    def _hand_over(self, message: object, sockets: list[socket.socket]) -> None:
        send(self._daemon, message, [each.fileno() for each in sockets])
        for each in sockets:
            each.close()

    def _readable(self, fd: int) -> bool:
        """Wait for `fd`, reaping meanwhile. False if anything else comes first that ends the cell."""
        watch = select.poll()
        watch.register(self._daemon, select.POLLHUP)
        for each in (fd, self._signals):
            watch.register(each, select.POLLIN)
        while self._exit_code is None and not self._terminated:
            if self._signals not in (ready := dict(watch.poll())):
                return bool(ready.get(fd, 0) & select.POLLIN)
            os.read(self._signals, 4096)
            with suppress(ChildProcessError):
                while self._reap(os.WNOHANG):
                    pass
        return False

    def _reap(self, options: int = 0) -> int:
        pid, status = os.waitpid(-1, options)
        if pid == self._enclosure:
            code = os.waitstatus_to_exitcode(status)
            self._exit_code = code if code >= 0 else 128 - code
        return pid

    def _sweep(self) -> None:
        """Whoever dies leaves its children to us, and a namespace's first process dies last."""
        with suppress(ChildProcessError):
            while True:
                for pid in children(os.getpid()):
                    with suppress(PermissionError):
                        os.kill(pid, signal.SIGKILL)
                self._reap()


def _answer_knock(listener: int, gifts: list[int]) -> None:
    """A call is received only now: from then on it cannot be frozen, and would keep the machine awake."""
    knock = traps.Call.receive(listener)
    for ours, theirs in zip(gifts, (*STDIO_FDS, SCRIPT_FD), strict=True):
        knock.give(ours, theirs)
        os.close(ours)
    knock.resume()


def _open_workshop(gate: int, walls: Walls) -> view.Workshop | None:
    if not walls.system:
        return None
    workshop = view.Workshop(gate, walls.scratch_size)
    workshop.assemble(walls.system)
    return workshop


def _listen(address: Address) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    return listener


def _failure(words: str) -> Refusal:
    return Unavailable(f"the cell could not be built: {words}", "`ocomb doctor` tries each wall by itself")
