"""A list, a pager and a prompt. Each draws only what is on screen, and all of it through `plain`."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.widget import Widget
from textual.widgets import Input

from ocomb.cli.output import COLOURS
from ocomb.text import harmless
from ocomb.tui.lines import FILE, Line

_WIDEST_COLUMN = 20
_LINES_FOLLOWED = 10_000


def plain(untrusted: str, style: str = "") -> Text:
    """Never markup, and never an escape sequence."""
    return Text(harmless(untrusted.expandtabs(4)), style, end="")


class Listing(Widget):
    """Rows of columns, of which the last takes the width that is left."""

    rows: Sequence[Sequence[str]] = ()
    cursor: int | None = None
    _first = 0

    def show(self, rows: Sequence[Sequence[str]], cursor: int | None) -> None:
        self.rows, self.cursor = rows, cursor
        self.display = bool(rows)
        self.refresh(layout=True)

    def get_content_height(self, *_: object) -> int:
        return len(self.rows)

    def render(self) -> Text:
        width, height = self.size
        if self.cursor is not None:
            self._first = min(max(self._first, self.cursor - height + 1), self.cursor)
        self._first = max(0, min(self._first, len(self.rows) - height))
        widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*self.rows, strict=True)]
        drawn = []
        for index, row in enumerate(self.rows[self._first : self._first + height], self._first):
            chosen = index == self.cursor
            line = Text("▸" if chosen else " ", "reverse" if chosen else "")
            for cell, room in zip(row[:-1], widths, strict=False):
                if room:
                    line += _fitted(plain(cell, "" if chosen else COLOURS.get(cell, "")), room) + "  "
            drawn.append(_fitted(line + plain(" ".join(row[-1].split())), width))
        return Text("\n").join(drawn)


class Pager(Widget):
    """Long lines wrap, so nothing hides past the edge. `_top` is a line and a row of it; None is the end."""

    def __init__(self, id: str, heading: str = "") -> None:
        super().__init__(id=id)
        self.heading = heading
        self.clear()

    @property
    def room(self) -> int:
        """The rows under the heading."""
        return max(self.size.height - 1, 1)

    def clear(self, *, following: bool = False) -> None:
        self.lines: list[Line] = []
        self._following = following
        self._top: tuple[int, int] | None = None if following else (0, 0)
        self.refresh()

    def show(self, lines: Iterable[Line]) -> None:
        self.lines = list(lines)
        self.refresh()

    def add(self, lines: Iterable[Line]) -> None:
        self.lines.extend(lines)
        if self._following and (excess := len(self.lines) - _LINES_FOLLOWED) > 0:
            self.lines[: excess + 1] = [Line("earlier lines are left out", "dim")]
            self._top = self._top and max((0, 0), (self._top[0] - excess, self._top[1]))
        self.refresh()

    def scroll_rows(self, distance: int) -> None:
        line, row = self._start()
        row += distance
        while row < 0 < line:
            line -= 1
            row += len(self._wrapped(line))
        while line < len(self.lines) and row >= (rows := len(self._wrapped(line))):
            line, row = line + 1, row - rows
        self._go((line, max(row, 0)))

    def jump(self, *, to_end: bool) -> None:
        self._top = None if to_end else (0, 0)
        self.refresh()

    def seek_file(self, step: int) -> None:
        indexes = range(self._start()[0] + step, len(self.lines) if step > 0 else -1, step)
        if (found := next((index for index in indexes if self.lines[index].style == FILE), None)) is not None:
            self._go((found, 0))

    def place(self) -> str:
        """How far down the screen is, if there is more than a screenful."""
        start, end = self._start(), self._end()
        if start >= end:
            return "" if end == (0, 0) else " end "
        return f" line {start[0] + 1:,} of {len(self.lines):,} ↓ "

    def render(self) -> Text:
        place = Text(self.place(), "dim")
        rule = Text.assemble(("── ", "dim"), plain(self.heading), " ")
        rule.truncate(room := self.size.width - len(place), overflow="ellipsis")
        rule.append("─" * (room - rule.cell_len), "dim")
        return Text("\n").join([rule + place, *islice(self._rows_from(*self._start()), self.room)])

    def _go(self, top: tuple[int, int]) -> None:
        self._top = None if self._following and top >= self._end() else min(top, self._end())
        self.refresh()

    def _start(self) -> tuple[int, int]:
        return self._end() if self._top is None else min(self._top, self._end())

    def _end(self) -> tuple[int, int]:
        """Where the last screenful starts."""
        room = self.room
        for index in reversed(range(len(self.lines))):
            if (room := room - len(self._wrapped(index))) <= 0:
                return index, -room
        return 0, 0

    def _rows_from(self, line: int, row: int) -> Iterator[Text]:
        for index in range(line, len(self.lines)):
            yield from self._wrapped(index)[row if index == line else 0 :]

    def _wrapped(self, index: int) -> list[Text]:
        text, style, margin = self.lines[index]
        whole, room = plain(text, style), max(self.size.width - len(margin), 10)
        first, *rest = [whole] if whole.cell_len <= room else whole.wrap(self.app.console, room)
        lead = plain(margin, style if len(margin) == 1 else "dim")
        indent = lead if margin.endswith("│ ") else Text(" " * len(margin))
        return [Text.assemble(lead, first), *(Text.assemble(indent, row) for row in rest)]


class Entry(Input):
    """A line to type on. `ask` shows it at once, so that no key typed ahead is taken for a command."""

    _answer: asyncio.Future[str | None] | None = None

    def ask(self, draft: str = "", *, secret: bool = False) -> asyncio.Future[str | None]:
        """None means that the keeper thought better of it."""
        self.value, self.password, self.cursor_position = draft, secret, len(draft)
        self.display, self.cursor_blink = True, False
        self.screen.set_focus(self)
        self._answer = asyncio.get_running_loop().create_future()
        return self._answer

    def close(self, answer: str | None) -> None:
        if self._answer and not self._answer.done():
            self.value, self.display = "", False
            self.screen.set_focus(None)
            self._answer.set_result(answer)

    async def action_submit(self) -> None:
        self.close(self.value)

    def on_paste(self, event: events.Paste) -> None:
        """Input itself would drop all but the first line."""
        event.prevent_default().stop()
        self.insert_text_at_cursor(harmless(" ".join(event.text.expandtabs(4).splitlines())))


def _fitted(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text
