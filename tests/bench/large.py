"""Time every command, method, dashboard page and tab of the TUI, on a small hive and on one with a long past.

Usage: tests/bench/run large [--rounds N] [--keep FOLDER] [REGEX]

REGEX chooses the tours that have such a step. The hives grow in FOLDER, and a later run finds them there.
"""

import argparse
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import past
import tours
from browsers import chromium
from hives import Hive, make_project

import ocomb

# Bees, cycles and days.
SIZES = {"small": (3, 10, 1), "large": (100, 100_000, 365)}
# What shows that each page, or each tab of the TUI, has its content.
PAGES = {
    "inbox": ".pane .file",
    "bees": ".pane .rights",
    "cycles": ".pane .signed",
    "hosts": "tbody tr",
    "spending": ".chart",
    "audit": ".entries details",
    "settings": ".stage select",
}
TABS = {"tui": ("", b"@@"), "tui, tab 2": ("2", b" done"), "tui, tab 3": ("3", b"flew")}
WHEN_SHOWN = """
const [selector, done] = arguments;
const look = () => document.querySelector(selector) ? done(performance.now()) : requestAnimationFrame(look);
look();
"""


class Guide(tours.Guide):
    """Adds the steps that need a screen."""

    browser = None

    def __init__(self, hive, stack):
        super().__init__(hive)
        self.stack = stack

    def take(self, step):
        if str(step) in TABS:
            return self._show_tab(*TABS[step])
        return self._show_page(step[1:]) if str(step).startswith("#") else super().take(step)

    def _show_page(self, page):
        browser = Guide.browser = Guide.browser or self.stack.enter_context(chromium())
        browser.emulate()
        browser.open(link := self.client.call("Dashboard"))
        browser.find(".stage *")
        browser.open("about:blank")
        browser.open(f"{link.partition('#')[0]}#{page}")
        return browser.send("/execute/async", {"script": WHEN_SHOWN, "args": [PAGES[page]]}) / 1000

    def _show_tab(self, key, sign):
        def shown(sign, screen=b""):
            while sign not in screen:
                assert select.select([ours], [], [], 10)[0], screen
                screen += os.read(ours, 1 << 16)
            return time.perf_counter()

        ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        streams, start = dict.fromkeys(("stdin", "stdout", "stderr"), theirs), time.perf_counter()
        env = self.hive.env | {"TERM": "xterm"}
        with subprocess.Popen(["ocomb", "tui"], env=env, **streams) as tui, ExitStack() as leaving:
            leaving.callback(os.close, ours)
            leaving.callback(tui.kill)
            os.close(theirs)
            if key:
                start = shown(TABS["tui"][1])
                os.write(ours, key.encode())
            return shown(sign) - start


def grown(folder, name):
    hive = Hive(folder / name / "project", name)
    if not hive.root.exists():
        bees, cycles, days = SIZES[name]
        make_project(hive.honey)
        hive.ocomb("hive", "init", name, "--honey", hive.honey, "--key-file", folder / name / "key")
        past.populate(hive, bees)
        past.age(hive, cycles, days)
        os.sync()
    hive.ocomb("awake", "start")
    return hive


def main(stack, folder, chosen, rounds):
    app = (Path(ocomb.__file__).parent / "dashboard/static/app.js").read_text()
    pages = re.search(r"VIEWS = .*\{ (.*) \}", app)[1].split(", ")
    if forgotten := [*tours.forgotten(), *(page for page in pages if page not in PAGES)]:
        sys.exit(f"neither timed nor left out: {', '.join(forgotten)}")

    os.environ.update(OCOMB_HOME=f"{folder}/hives", XDG_STATE_HOME=f"{folder}/state")
    subprocess.run(["systemctl", "--user", "import-environment", "XDG_STATE_HOME"], check=True)
    guides = [Guide(grown(folder, name), stack) for name in SIZES]
    for guide in guides:
        stack.callback(guide.take, "awake stop")
    screens = [[step] for step in (*TABS, *(f"#{page}" for page in pages))]
    print(f"{'ms':48}{'small':>9}{'large':>9}")
    for tour in (*tours.METHODS, *tours.COMMANDS, *screens, *tours.READ_EVERYTHING):
        if not any(re.search(chosen, tours.name(step)) for step in tour if not callable(step)):
            continue
        samples = defaultdict(lambda: defaultdict(list))
        for guide in guides * (1 if tour in tours.READ_EVERYTHING else rounds):
            for step in tour:
                if seconds := guide.take(step):
                    samples[tours.name(step)][guide].append(seconds * 1000)
        for name, taken in samples.items():
            print(f"{name:48.48}", *(f"{statistics.median(taken[each]):8.1f}" for each in guides), flush=True)
    for name, reason in tours.LEFT_OUT.items():
        print(f"{name:48}left out: {reason}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("chosen", nargs="?", default="")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path)
    asked = parser.parse_args()
    with ExitStack() as stack:
        folder = asked.keep or Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        main(stack, folder, asked.chosen, asked.rounds)
