"""A real terminal for tests: a tmux server of its own."""

import subprocess

import pytest
from hives import until as wait_until


class Terminal:
    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *arguments, **options):
        argv = ["tmux", "-u", "-S", self._socket, "-f", "/dev/null", *map(str, arguments)]
        return subprocess.run(argv, capture_output=True, text=True, **options).stdout

    def open(self, hive, script, columns=80, lines=24):
        self.tmux("new-session", "-d", "-x", columns, "-y", lines, script, cwd=hive.honey, env=hive.env)

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def resize(self, columns, lines):
        self.tmux("resize-window", "-x", columns, "-y", lines)

    def type(self, line, until=""):
        self.tmux("send-keys", "-l", line)
        self.press("Enter", until=until)

    def press(self, *keys, until=""):
        self.tmux("send-keys", *keys)
        self.expect(until)

    def expect(self, text):
        try:
            wait_until(lambda: text in self.screen())
        except AssertionError:
            pytest.fail(f"{text!r} never showed on:\n{self.screen()}")


@pytest.fixture
def terminal(tmp_path_factory):
    terminal = Terminal(tmp_path_factory.mktemp("tmux") / "socket")
    yield terminal
    terminal.tmux("kill-server")
