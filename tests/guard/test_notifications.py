"""Notifications on a real server: dunst, on a screen of Xvfb's."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hives import until
from jeepney import DBusAddress, HeaderFields, new_signal
from jeepney.io.blocking import open_dbus_connection
from scripted import shell

from ocomb.bus.notifications import compose
from ocomb.queen.events import Alert

# Other tests' hives share this bus, so only one hive's notifications are displayed.
DUNSTRC = """
[global]
font = DejaVu Sans 11
width = 520
markup = full
dmenu = {folder}/menu
[others]
appname = "*"
skip_display = true
history_ignore = true
[ours]
summary = "{hive}:*"
skip_display = false
history_ignore = false
"""
MENU = '#!/bin/sh\ntee {folder}/offered | grep -F ",$(cat {folder}/choice)]"\n'
HOSTILE = "touch '<b>1<a href=\"x\">&amp;'"


def dunstctl(*arguments):
    return subprocess.run(["dunstctl", *arguments], capture_output=True, text=True).stdout.strip()


class Desktop:
    def __init__(self, folder):
        self.folder = folder

    def displayed(self):
        return int(dunstctl("count", "displayed") or -1)

    def choose(self, key, done):
        """Pick an action from dunst's menu, as soon as it is there."""
        (self.folder / "choice").write_text(key)
        until(lambda: done() or dunstctl("context"))

    def dismiss(self):
        """Close what is displayed, and return it."""
        until(lambda: self.displayed() == 1)
        dunstctl("close-all")
        return {key: value["data"] for key, value in json.loads(dunstctl("history"))["data"][0][0].items()}


@contextmanager
def desktop(hive, folder):
    (folder / "dunstrc").write_text(DUNSTRC.format(folder=folder, hive=hive.name))
    (folder / "menu").write_text(MENU.format(folder=folder))
    (folder / "menu").chmod(0o755)
    (folder / "offered").touch()
    (folder / "choice").touch()
    with ExitStack() as stack:

        def start(*argv, **options):
            process = stack.enter_context(subprocess.Popen(argv, **options))
            stack.callback(process.terminate)
            return process

        screen = ("-screen", "0", "640x300x24", "-fbdir", folder)
        display = start("Xvfb", "-displayfd", "1", *screen, stdout=subprocess.PIPE).stdout.readline()
        start("dunst", "-config", folder / "dunstrc", env={**os.environ, "DISPLAY": f":{int(display)}"})
        until(lambda: "dunst" in subprocess.check_output(["busctl", "--user", "--acquired"], text=True))
        yield Desktop(folder)


@pytest.fixture
def asking(hive, model):
    """Starts a cycle in which each command is a question."""
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "m")
    with ExitStack() as stack:

        def start(*commands):
            model.says(*map(shell, commands))
            argv = ["ocomb", "bee", "ask", "mia", "Work.", "--auth", "manual"]
            process = stack.enter_context(subprocess.Popen(argv, env=hive.env))
            stack.callback(process.terminate)
            return process

        yield start


def test_the_keeper_answers_from_the_desktop_and_nobody_else_does(hive, asking, tmp_path):
    cycle = asking(HOSTILE, "touch 2", "touch 3")
    (item,) = until(lambda: hive.json("inbox"))
    # The server starts late, and is shown what still waits.
    with desktop(hive, tmp_path) as screen, open_dbus_connection() as stranger:
        until(lambda: screen.displayed() == 1)
        server = DBusAddress("/org/freedesktop/Notifications", interface="org.freedesktop.Notifications")
        for number in range(100):
            forged = new_signal(server, "ActionInvoked", "us", (number, f"allow:{item['id']}"))
            forged.header.fields[HeaderFields.destination] = f"org.opencomb.Hive.{hive.name}"
            stranger.send(forged)
        assert "&lt;b&gt;1&lt;a href" in screen.dismiss()["body"]
        assert hive.json("inbox") == [item]

        hive.ocomb("reject", item["id"])
        for verb in ("allow", "deny"):
            (asked,) = until(lambda: hive.json("inbox"))
            screen.choose(f"{verb}:{asked['id']}", lambda asked=asked: asked not in hive.json("inbox"))
        cycle.wait()
    assert [path.name for path in hive.honey.glob("*[0-9]*")] == ["2"]


def test_a_burst_is_one_notification_and_review_opens_the_inbox(hive, tmp_path):
    terminal = Path.home() / ".local/bin/xdg-terminal-exec"
    terminal.parent.mkdir(parents=True, exist_ok=True)
    terminal.write_text(f'#!/bin/sh\n"$@" > {tmp_path}/$$\nmv {tmp_path}/$$ {tmp_path}/page\n')
    terminal.chmod(0o755)
    with desktop(hive, tmp_path) as screen:
        hive.sh("curl -s 'http://{a,b,c}.example.org/' || true")
        until(lambda: dunstctl("context") or "3 things" in (tmp_path / "offered").read_text())
        assert screen.displayed() == 1
        screen.choose("review", (tmp_path / "page").exists)
        assert (tmp_path / "page").read_text().count("reach ") == 3
    assert len(hive.json("inbox")) == 3


def test_what_cannot_be_shown_whole_cannot_be_allowed():
    def labels(*bodies):
        return list(compose([Alert("hold", "mia asks", body, "1") for body in bodies])[2].values())

    assert labels("ls") == ["Allow", "Deny", "Review"]
    assert labels("ls" + " " * 500 + "; rm a") == labels("ls" + "\n" * 9 + "rm a") == ["Deny", "Review"]
    assert labels("ls", "rm a") == ["Review"]


@pytest.mark.slow
def test_with_a_passphrase_the_desktop_cannot_allow(hive, asking, tmp_path):
    hive.ocomb("queen", "passphrase", input="many more words")
    asking("touch 1")
    (item,) = until(lambda: hive.json("inbox"))
    with desktop(hive, tmp_path) as screen:
        screen.choose(f"deny:{item['id']}", lambda: not hive.json("inbox"))
    assert "Deny" in (offered := (tmp_path / "offered").read_text()) and "Allow" not in offered
