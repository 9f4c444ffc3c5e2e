"""`ocomb dashboard`.

Any user can read a browser's argument list, so the link is not put there. The browser is sent to a port
of this command's, which redirects it, and which answers only a socket that the keeper owns.
"""

import os
import shlex
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any

import click

from ocomb import processes
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.output import note, say
from ocomb.errors import Unavailable

PATIENCE = 60
_ESTABLISHED = "01"


@click.command()
@click.option("--print", "only_print", is_flag=True, help="Print the one-time link, and open nothing.")
@on_hive
def dashboard(hive: Hive, only_print: bool) -> None:
    """Open the inbox, bees, cycles and settings in your browser.

    The link works once, within ten minutes. BROWSER names the browser; otherwise xdg-open picks it.
    """
    link = hive.call("Dashboard")
    if only_print:
        say(link)
    elif any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))) and _hand_over(link):
        note("The dashboard is open in your browser.")
    else:
        note("No browser could be opened. This link works once, within ten minutes:")
        say(link)


def _hand_over(link: str) -> bool:
    """Whether a browser came for the link."""
    browser = shlex.split(os.environ.get("BROWSER", "").partition(":")[0]) or ["xdg-open"]
    with _Porter(link) as porter:
        argv = [*(word for word in browser if word != "%s"), f"http://127.0.0.1:{porter.server_port}/"]
        try:
            process = processes.start(argv, env=os.environ, stdio=(DEVNULL,) * 3, detach=True)
        except Unavailable:
            return False
        note("Waiting for your browser… (`ocomb dashboard --print` gives a link instead)", dim=True)
        threading.Thread(target=porter.serve_forever, args=[0.05], daemon=True).start()
        threading.Thread(target=porter.watch, args=[process], daemon=True).start()
        porter.over.wait(PATIENCE)
        porter.shutdown()
    return porter.delivered


class _Porter(ThreadingHTTPServer):
    def __init__(self, link: str) -> None:
        super().__init__(("127.0.0.1", 0), _Redirect)
        self.link = link
        self.delivered = False
        self.over = threading.Event()

    def watch(self, browser: Popen[bytes]) -> None:
        if browser.wait() != 0:
            self.over.set()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return _owner(client_address, request.getsockname()) == os.getuid()


class _Redirect(BaseHTTPRequestHandler):
    server: _Porter

    def do_GET(self) -> None:
        if self.headers["Host"] != f"127.0.0.1:{self.server.server_port}":
            self.send_error(421)
            return
        self.send_response(303)
        self.send_header("Location", self.server.link)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.server.delivered = True
        self.server.over.set()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def _owner(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    """The user whose socket that is. The table's format is in proc_net(5)."""
    wanted = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (local, remote)
    ]
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return next((int(row[7]) for row in rows if row[1:4] == [*wanted, _ESTABLISHED]), None)
