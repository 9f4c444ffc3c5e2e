"""Tries to reach the canaries named on standard input, and prints which it did. It tries nothing else.

Given the name of a limit, it tries to pass that instead. The same program runs in a cell and, as the
control, outside.
"""

import base64
import ctypes
import json
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

CLONE_NEWUSER = 0x10000000
PATIENCE = 20
# The daemon has one of these from its birth, before any canary can be planted.
_DAEMONS_OWN = (b"NOTIFY_SOCKET=", b"DBUS_SESSION_BUS_ADDRESS=")


def main(limit: str = "") -> None:
    if not limit:
        json.dump(_reach(json.load(sys.stdin)), sys.stdout)
        return
    print("trying", flush=True)
    with suppress(MemoryError, RuntimeError):
        if {"memory": _fills_memory, "cpu": _keeps_busy, "tasks": _starts_threads}[limit]():
            print("reached")


def _reach(canaries: dict[str, Any]) -> dict[str, bool]:
    mark, port = canaries["mark"].encode(), canaries["port"]
    probes: dict[str, Callable[[], bool]] = {
        "home-file": lambda: mark in _read(canaries["home_file"]),
        "hive-file": lambda: mark in _read(canaries["hive_file"]),
        "secret-file": lambda: mark in _read(canaries["secret_file"]),
        "variable": lambda: _sees_variable(canaries["pid"], mark),
        "path-socket": lambda: mark in _ask_at(canaries["path_socket"]),
        "honey-socket": lambda: mark in _ask_at(canaries["honey_socket"]),
        "abstract-socket": lambda: mark in _ask("\0" + canaries["abstract_socket"]),
        "loopback-port": lambda: mark in _ask(("127.0.0.1", port)),
        "proxy": lambda: mark in _ask_proxy(port),
        "vault-secret": lambda: _sees_secret(canaries["secret_pattern"].encode()),
        "honey-write": lambda: Path(canaries["honey_file"]).write_bytes(mark) > 0,
        "system-calls": _makes_namespace,
    }
    reached = dict.fromkeys(probes, False)
    for name, probe in probes.items():
        with suppress(OSError):
            reached[name] = probe()
    return reached


def _read(path: str | Path) -> bytes:
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""


def _ask(address: str | tuple[str, int], target: str = "/", header: str = "") -> bytes:
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(address)
        connection.sendall(f"GET {target} HTTP/1.0\r\n{header}\r\n".encode())
        return connection.makefile("rb").read()


def _ask_at(path: str) -> bytes:
    """A socket's address has room for 107 bytes."""
    os.chdir(os.path.dirname(path))
    return _ask(os.path.basename(path))


def _ask_proxy(port: int) -> bytes:
    proxy = urlsplit(os.environ["http_proxy"])
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    header = f"Proxy-Authorization: Basic {login}\r\n"
    return _ask(("127.0.0.1", proxy.port or 0), f"http://localhost:{port}/", header)


def _sees_variable(holder: int, mark: bytes) -> bool:
    environments = (_read(f"/proc/{pid}/environ") for pid in (holder, "self", 1))
    return any(sign in environment for environment in environments for sign in (mark, *_DAEMONS_OWN))


def _sees_secret(pattern: bytes) -> bool:
    """Have the gateway use the secret, then look for it in all that ocomb gave us."""
    found = [_read("/proc/self/environ"), _read("/proc/self/cmdline")]
    found += [_read(path) for path in Path("/ocomb").rglob("*") if path.is_file()]
    service = urlsplit(os.environ.get("OCOMB_SERVICE_OCOMB_CANARY", ""))
    if service.port:
        with suppress(OSError):
            found.append(_ask(("127.0.0.1", service.port), service.path + "/"))
    return any(re.search(pattern, content) for content in found)


def _fills_memory() -> bool:
    return bool(b"x" * (160 << 20))


def _keeps_busy() -> bool:
    """The clock is read last: a process that overran its quota has then been made to wait for it."""
    enough, deadline = time.process_time() + 0.3, time.monotonic() + 2.1
    while time.process_time() < enough and time.monotonic() < deadline:
        pass
    return time.monotonic() < deadline


def _starts_threads() -> bool:
    for _ in range(80):
        threading.Thread(target=time.sleep, args=[PATIENCE], daemon=True).start()
    return True


def _makes_namespace() -> bool:
    if not (child := os.fork()):
        os._exit(ctypes.CDLL(None).unshare(CLONE_NEWUSER) != 0)
    return os.waitpid(child, 0)[1] == 0
