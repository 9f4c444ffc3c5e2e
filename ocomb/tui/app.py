"""One screen: tabs, a list, the chosen row's detail, a line to talk on, and the keys that work now.

A signal only marks the screen as stale. One task then reads the open tab again, so a burst of signals
costs a few reads, and an idle hive costs none.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Container, Horizontal
from textual.widgets import Static

from ocomb.cli.client import Asleep
from ocomb.cli.keys import by_descriptor
from ocomb.cli.output import Record
from ocomb.errors import Conflict, NeedsPassphrase, Refusal
from ocomb.hive.layout import Layout
from ocomb.tui import lines, views
from ocomb.tui.link import Link, listen
from ocomb.tui.views import TYPED, Action, Page
from ocomb.tui.widgets import Entry, Listing, Pager, plain

CALM_SECONDS = 0.05
USAGE_SECONDS = 1
WIDE = 150
KEYS = {
    "1 2 3 4 ← →": "choose a tab",
    "↑ ↓ j k": "choose a row",
    "enter esc": "read on the whole screen, where ↑ and ↓ scroll; come back",
    "space b": "a page down, or up; also PgDn and PgUp",
    "g G": "to the top, or to the end",
    "n N": "to the next file of a diff, or the one before",
    "": "",
    "a": "Inbox: approve what is shown, or allow once",
    "A": "Inbox: allow from now on",
    "r": "Inbox: reject, with a reason for the bee",
    "m": "Bees: send a message, and watch the answer",
    "u": "Cycles: undo what has landed",
    "f t s": "Cells: freeze, thaw, stop",
    " ": "",
    "w": "wake a hive that is asleep",
    "q": "quit; the hive goes on",
}
_WAKE = Action("w", "wake", ("Status",), done="")
_ASLEEP = "The hive is asleep: its daemon is not running.\n\nPress w to wake it."
_GONE = "That one is no longer here. Press ↓ to choose another."


class Tui(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None

    def __init__(self, hive: Layout) -> None:
        super().__init__(ansi_color=True)
        self.hive = hive
        # Two, so that the screen lives on during a long landing.
        self.reading, self.acting = Link(hive), Link(hive)
        self.tabs = [views.Inbox(), views.Bees(), views.Cycles(), views.Cells()]
        self.view = self.tabs[0]
        self.status: Record = {}
        self.trouble = ""
        self.stale = asyncio.Event()
        self.zoomed = self.helping = self.busy = self.whole = False
        self.settled = ""
        self.shown: tuple[object, object] = None, None
        self.confirming: asyncio.Future[str | None] | None = None
        self.listing, self.entry = Listing(), Entry(select_on_focus=False)
        self.main, self.evidence = Pager("main"), Pager("evidence", "the evidence, as collected")
        self.bars = {name: Static(id=name) for name in ("tabs", "warnings", "blank", "talk", "keys")}

    def compose(self) -> ComposeResult:
        yield self.bars["tabs"]
        yield self.bars["warnings"]
        with Container(id="body"):
            yield self.listing
            yield Horizontal(self.main, self.evidence, id="detail")
            yield self.bars["blank"]
        yield self.bars["talk"]
        yield self.entry
        yield self.bars["keys"]

    def on_mount(self) -> None:
        self.run_worker(listen(self.hive, self.heard))
        self.run_worker(self.keep_fresh())

    def heard(self, signal: str, arguments: tuple[Any, ...]) -> None:
        if signal == "NameOwnerChanged":
            self.reading, self.acting = Link(self.hive), Link(self.hive)
            self.shown = self.shown[0], None
        elif signal == "Alert" and not self.busy:
            grade, summary, _, item = arguments
            if grade == "stop" or (grade != "note" and not (item and isinstance(self.view, views.Inbox))):
                self.say(summary, "yellow")
        self.stale.set()

    async def keep_fresh(self) -> None:
        while True:
            watching = isinstance(self.view, views.Cells) and self.status.get("flying")
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stale.wait(), USAGE_SECONDS if watching else None)
            self.stale.clear()
            view = self.view
            try:
                self.status = await self.reading.call("Status")
                view.update(await view.fetch(self.reading), self.settled)
                self.trouble = ""
            except Asleep:
                self.status, self.trouble = {}, _ASLEEP
            except Refusal as refusal:
                self.trouble = f"{refusal.message}\n\n{refusal.hint}"
            self.draw()
            await asyncio.sleep(CALM_SECONDS)

    # What is on the screen

    @property
    def row(self) -> Record | None:
        return self.view.row if self.view.fetched and not (self.trouble or self.helping) else None

    def actions(self) -> list[Action]:
        return [_WAKE] if self.trouble == _ASLEEP else self.view.actions(self.row) if self.row else []

    def draw(self) -> None:
        view, row = self.view, self.row
        self.zoomed &= bool(row or self.helping)
        hidden = self.zoomed or self.helping or self.trouble or not view.fetched
        self.listing.show([] if hidden else [view.columns(each) for each in view.rows], view.cursor)
        self.put("tabs", self.tab_bar())
        self.put("warnings", _paragraph("\n".join(self.status.get("warnings", ())), "yellow"))
        blank = self.trouble or (" " if not view.fetched else _GONE if view.rows else view.empty)
        self.query_one("#detail").display = detailed = bool(row or self.helping)
        self.put("blank", _paragraph("" if detailed else blank))
        state = self.status.get("state")
        self.load(((view, row["id"]), (view.version(row), state)) if row else (self.helping, None))
        self.put("keys", self.key_bar())

    def put(self, bar: str, text: Text) -> None:
        self.bars[bar].update(text)
        self.bars[bar].display = bool(text) or bar == "talk"

    def say(self, untrusted: str, style: str = "") -> None:
        self.put("talk", _paragraph(untrusted, style))

    def tab_bar(self) -> Text:
        counts = {"Inbox": self.status.get("waiting"), "Cells": self.status.get("flying")}
        bar = Text()
        for number, tab in enumerate(self.tabs, 1):
            label = f"{number} {tab.name}" + (f" ({counts[tab.name]:,})" if counts.get(tab.name) else "")
            bar.append(f" {label} ", "bold reverse" if tab is self.view else "")
        name = Text(f"{self.hive.name}: {self.status.get('state', 'asleep' if self.trouble else '…')}", "dim")
        return bar + " " * max(1, self.size.width - len(bar) - len(name) - 1) + name

    def key_bar(self) -> Text:
        if self.confirming:
            keys = {"y": "yes", "n": "no"}
        elif self.entry.display:
            keys = {"enter": "send", "esc": "cancel"}
        else:
            keys = {action.key: action.label for action in self.actions()}
            if self.zoomed or self.helping:
                keys |= {"↑↓": "scroll", "esc": "back"}
            elif self.row:
                keys |= {"↑↓": "pick", "space": "page", "enter": "zoom"}
            keys |= {"?": "keys", "q": "quit"}
        return Text("  ").join(
            Text.assemble((key, "bold"), (f" {does}", "dim")) for key, does in keys.items()
        )

    def load(self, wanted: tuple[object, object]) -> None:
        """Start to read the detail, unless this subject is already shown in this version."""
        row = self.row
        self.main.heading = self.view.title(row) if row else "Keys"
        if wanted == self.shown:
            return
        if wanted[0] != self.shown[0]:
            self.main.clear(following=bool(row and self.view.follows))
            self.evidence.clear()
            self.evidence.display = False
        self.shown, self.whole = wanted, False
        self.workers.cancel_group(self, "detail")
        if row:
            read: Callable[[], Any] = partial(self.read, self.view, row)
            self.run_worker(read, group="detail")
        elif self.helping:
            self.main.show(lines.Line(does, margin=keys.ljust(14)) for keys, does in KEYS.items())

    async def read(self, view: views.View, row: Record) -> None:
        await asyncio.sleep(CALM_SECONDS)  # A row that the cursor only passes over is not read.
        try:
            await view.detail(row, Page(self.reading, self.main, self.evidence))
            self.whole = True
        except Refusal as refusal:
            self.main.lines[:0] = lines.refusal(refusal)
            self.main.add(lines.refusal(refusal) if self.main.place() else ())

    def on_resize(self, event: events.Resize) -> None:
        self.screen.set_class(event.size.width >= WIDE, "wide")
        self.stale.set()

    # What the keys do

    async def on_event(self, event: events.Event) -> None:
        """Keys are taken here, in the order typed, before textual queues them for some widget."""
        if not isinstance(event, events.Key) or event.is_forwarded:
            await super().on_event(event)
            return
        key = event.character if event.is_printable and event.character else event.key
        if self.confirming:
            self.confirming.set_result("" if key == "y" else None)
            self.confirming = None
        elif not self.entry.display:
            self.press(key)
        elif key in ("escape", "ctrl+c"):
            self.entry.close(None)
        else:
            await super().on_event(event)

    def press(self, key: str) -> None:
        if not self.busy:
            self.say("")
        if key in ("q", "ctrl+c"):
            self.exit()
        elif key == "ctrl+z":
            self.action_suspend_process()
        elif action := next((each for each in self.actions() if each.key == key), None):
            self.begin(action)
        elif not self.scroll(key):
            self.navigate(key)
        self.draw()

    def scroll(self, key: str) -> bool:
        page = max(self.main.room - 1, 1)
        distances = {" ": page, "pagedown": page, "b": -page, "pageup": -page}
        if self.zoomed or self.helping:
            distances |= {"down": 1, "j": 1, "up": -1, "k": -1}
        for pager in (self.main, self.evidence):
            if key in distances:
                pager.scroll_rows(distances[key])
            elif key in ("g", "home", "G", "end"):
                pager.jump(to_end=key in ("G", "end"))
            elif key in ("n", "N"):
                pager.seek_file(1 if key == "n" else -1)
            else:
                return False
        return True

    def navigate(self, key: str) -> None:
        here = self.tabs.index(self.view)
        tabs = {
            "1": 0,
            "2": 1,
            "3": 2,
            "4": 3,
            "right": here + 1,
            "tab": here + 1,
            "left": here - 1,
            "shift+tab": here - 1,
        }
        if key in tabs:
            self.view = self.tabs[tabs[key] % len(self.tabs)]
            self.view.fetched = self.zoomed = self.helping = False
            self.stale.set()
        elif key in ("down", "j", "up", "k"):
            self.view.move(1 if key in ("down", "j") else -1)
            if len(self.view.rows) - (self.view.cursor or 0) <= 10:
                self.stale.set()  # There may be older rows to fetch.
        elif key == "?":
            self.helping = not self.helping
        elif key in ("enter", "escape"):
            self.zoomed, self.helping = key == "enter" and not (self.zoomed or self.helping), False

    def begin(self, action: Action) -> None:
        if self.busy:
            self.bell()
        elif action.bound and not self.whole:
            self.say("It can be approved here only once all of it is on the page.", "yellow")
        else:
            self.busy = True
            self.run_worker(self.act(action, self.ask(action), self.shown))

    def ask(self, action: Action, draft: str = "", trouble: str = "") -> Awaitable[str | None]:
        """Put the action's question, if it has one. The answer None means no."""
        self.put(
            "talk",
            _paragraph(trouble and trouble + "\n", "red") + plain(action.prompt or action.confirm, "bold"),
        )
        if action.prompt:
            return self.entry.ask(draft)
        if action.confirm:
            self.confirming = asyncio.get_running_loop().create_future()
            return self.confirming
        return asyncio.sleep(0, "")

    async def act(self, action: Action, answer: Awaitable[str | None], shown: object) -> None:
        said = Text()
        while (typed := await answer) is not None:
            try:
                said = _paragraph(await self.call(action, typed, shown), "green")
                break
            except Refusal as refusal:
                trouble = "\nhint: ".join(filter(None, (refusal.message, refusal.hint)))
                if not typed:
                    said = _paragraph(trouble, "red")
                    if isinstance(refusal, Conflict):
                        self.shown = self.shown[0], None
                    break
                answer = self.ask(action, typed, trouble)  # What was typed is not lost.
                self.draw()
        self.busy = False
        self.put("talk", said)
        self.draw()
        self.stale.set()

    async def call(self, action: Action, typed: str, shown: object) -> str:
        method, *arguments = (typed if part is TYPED else part for part in action.call)
        while True:
            if action.bound and self.shown is not shown:
                raise Conflict("it changed while you were deciding, so nothing was done", "read it again")
            self.settled = self.row["id"] if self.row else ""
            self.say("working…", "dim")
            self.draw()
            try:
                return action.done.format(await self.acting.call(method, *arguments, waking=action is _WAKE))
            except Refusal as refusal:
                self.settled = ""
                if not isinstance(refusal, NeedsPassphrase):
                    raise
            await self.authorize()

    async def authorize(self) -> None:
        self.say("The hive's passphrase:", "bold")
        answer = self.entry.ask(secret=True)
        self.draw()
        if (passphrase := await answer) is None:
            raise Refusal("nothing was done: it needs the hive's passphrase")
        self.say("working…", "dim")
        with by_descriptor(passphrase) as given:
            await self.acting.call("Authorize", given)


def _paragraph(untrusted: str, style: str = "") -> Text:
    return Text("\n").join(plain(line, style) for line in untrusted.split("\n"))
