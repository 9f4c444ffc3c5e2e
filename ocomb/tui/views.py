"""The four tabs: what each lists, what it shows of the chosen row, and which keys act on that row."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ocomb.cli import outcome
from ocomb.cli.options import search_path
from ocomb.cli.output import Record
from ocomb.errors import BadInput, Locked
from ocomb.hive.layout import KEEPER
from ocomb.text import count, size
from ocomb.tui import lines
from ocomb.tui.lines import Line
from ocomb.tui.link import Link
from ocomb.tui.widgets import Pager

LARGEST_DIFF = 16 << 20
LONGEST_DIFF = 200_000
CYCLES_AT_A_TIME = 100
MOST_CYCLES = 1000
EXCHANGES_SHOWN = 8
FRAME_SECONDS = 0.05
_LONGEST_ANSWER = 16 << 10
TYPED = object()


class Action(NamedTuple):
    """A key, and the call that it makes. What is typed after `prompt` takes the place of TYPED.

    `done` is said afterwards, with the call's result for {}. A `bound` action needs all of the row's
    detail to be on the page, and the same from the question to the call.
    """

    key: str
    label: str
    call: tuple[Any, ...]
    confirm: str = ""
    prompt: str = ""
    done: str = "{}"
    bound: bool = False


class Page(NamedTuple):
    link: Link
    main: Pager
    evidence: Pager


class View(ABC):
    name: str
    empty: str
    follows = False

    def __init__(self) -> None:
        self.rows: list[Record] = []
        self.cursor: int | None = None
        self.fetched = False  # Since the tab was opened.

    @property
    def row(self) -> Record | None:
        return None if self.cursor is None else self.rows[self.cursor]

    def update(self, rows: list[Record], settled: str) -> None:
        """The cursor keeps to its row, and moves on by itself only from one that the keeper has `settled`.

        So nothing slips under a key that was meant for something else.
        """
        ids, chosen = [row["id"] for row in rows], self.row["id"] if self.row else None
        if chosen in ids:
            self.cursor = ids.index(chosen)
        elif rows and (not (self.fetched and self.rows) or chosen == settled):
            self.cursor = min(self.cursor or 0, len(rows) - 1)
        else:
            self.cursor = None
        self.rows, self.fetched = rows, True

    def move(self, step: int) -> None:
        if self.rows:
            self.cursor = 0 if self.cursor is None else max(0, min(self.cursor + step, len(self.rows) - 1))

    def version(self, row: Record) -> object:
        """When this changes, the detail is read again."""
        return row

    @abstractmethod
    async def fetch(self, link: Link) -> list[Record]: ...

    @abstractmethod
    def columns(self, row: Record) -> Sequence[str]: ...

    @abstractmethod
    def title(self, row: Record) -> str: ...

    @abstractmethod
    async def detail(self, row: Record, page: Page) -> None: ...

    @abstractmethod
    def actions(self, row: Record) -> list[Action]: ...


class Inbox(View):
    name = "Inbox"
    empty = (
        "Nothing waits for you.\n\n"
        "Ordinary work lands by itself. Held changes, questions and\n"
        "messages from public bees appear here as they come.\n\n"
        "Press 2 to give a bee work, or 3 to see what has landed."
    )

    async def fetch(self, link: Link) -> list[Record]:
        return list(await link.call("Inbox"))

    def columns(self, row: Record) -> Sequence[str]:
        return lines.moment(row["since"]), row["bee"], _kind(row), row["title"]

    def title(self, row: Record) -> str:
        return f"{_kind(row)} {row['id']} from {row['bee']}"

    async def detail(self, row: Record, page: Page) -> None:
        reasons = row["reasons"]
        if row["kind"] == "question":
            page.main.show(lines.prose(f"{row['bee']} waits to use {row['details']['tool']}:", "bold"))
            page.main.add(lines.quoted(reasons[0]))
            reasons = reasons[1:]
        elif row["kind"] == "host":
            page.main.show(lines.prose(f"{row['bee']} tried to {row['title']}", "bold"))
        else:
            page.main.show(
                lines.prose(row["title"].partition(":")[0] if _is_message(row) else row["title"], "bold")
            )
        page.main.add(line for reason in reasons for line in lines.prose(reason, "yellow", "• "))
        if row["kind"] == "harvest":
            signed = (await page.link.call("Cycle", row["id"]))["receipt"]
            unseen = "; git's objects, logs and index are not shown" if signed["git"] else ""
            page.main.add(lines.prose(outcome.changes(signed) + unseen, "dim"))
            await _show_diff(row["id"], page)
        elif row["kind"] == "question":
            page.main.add(
                [Line(), *lines.labelled((key, row["details"][key]) for key in ("cwd", "arguments"))]
            )
        elif _is_message(row):
            await _show_message(row, page)

    def actions(self, row: Record) -> list[Action]:
        id, bee, title = row["id"], row["bee"], row["title"]
        once, always = (("Approve", id, (), lasting) for lasting in (False, True))
        reason = f"Reject {id}. Your reason for {bee}, if any:"
        reject = Action("r", "reject", ("Reject", id, TYPED), prompt=reason)
        if row["kind"] in ("question", "host"):
            return [
                Action("a", "allow", once, f"Allow {bee} this once: {title}?", bound=True),
                Action("A", "always", always, f"Allow {bee} from now on: {title}?", bound=True),
                reject,
            ]
        question = (
            f"Send message {id} from {bee}?" if _is_message(row) else f"Land {id} from {bee}, as shown?"
        )
        return [Action("a", "promote" if _is_tainted(row) else "approve", once, question, bound=True), reject]


class Bees(View):
    name = "Bees"
    empty = (
        "No bee (agent) lives here yet. In another terminal:\n\n"
        "ocomb propolis vault set anthropic\n"
        "ocomb bee add mia --bright claude-code"
    )
    follows = True

    async def fetch(self, link: Link) -> list[Record]:
        missions = []
        with suppress(Locked):
            missions = await link.call("Missions", False)
        chosen = self.row["id"] if self.row else None
        return [
            bee
            | {
                "id": bee["name"],
                # Only to notice news, and to know what can be stopped.
                "cycles": await _exchanges(bee, link)
                if bee["name"] == chosen or bee["state"] == "flying"
                else [],
                "queued": [
                    each for each in missions if (each["bee"], each["state"]) == (bee["name"], "queued")
                ],
            }
            for bee in await link.call("Bees")
            if bee["name"] != KEEPER
        ]

    def version(self, row: Record) -> object:
        return row | {"tokens_today": 0}

    def columns(self, row: Record) -> Sequence[str]:
        bright = " ".join(filter(None, (row["bright"], row["model"])))
        notes = [
            "public" if row["public"] else "",
            count(row["tokens_today"], "token") + " today",
            row["schedule"],
        ]
        return row["name"], row["state"], bright, row["fault"] or ", ".join(filter(None, notes))

    def title(self, row: Record) -> str:
        return f"{row['name']}: {'grounded' if row['fault'] else outcome.badges_in_brief(row['badges'])}"

    async def detail(self, row: Record, page: Page) -> None:
        chat: list[Line] = []
        cycles = await _exchanges(row, page.link)
        flying = _flying(cycles)
        # What is in flight comes last, for its output goes on below.
        for summary in sorted(cycles, key=lambda each: (each is flying, each["started"])):
            cycle = await page.link.call("Cycle", summary["id"])
            heading = f"{lines.asker(cycle['receipt'])}, {lines.moment(summary['started'])}"
            chat += [Line(), Line(heading, "dim"), *lines.prose(summary["summary"], "bold", "> ")]
            if summary["status"] != "flying":
                ending = "; ".join(filter(None, (f"{summary['id']} {summary['status']}", lines.fate(cycle))))
                chat += [*_answer(cycle), *lines.refusal(cycle["receipt"]), Line(ending, "dim", "· ")]
        waits = [f"queued: {each['prompt'][:200]} ({each['waiting_for']})" for each in row["queued"][:5]]
        notes = [
            line for note in (*waits, row["fault"]) if note for line in lines.prose(note, "yellow", "• ")
        ]
        page.main.show([*chat[1:], *notes] or [Line(f"Press m to give {row['name']} its first task.", "dim")])
        if flying:
            await _follow(flying["id"], page)

    def actions(self, row: Record) -> list[Action]:
        ask = ("Ask", row["name"], TYPED, {"path": search_path()})
        flying = _flying(row["cycles"])
        return [
            Action("m", "message", ask, prompt=f"To {row['name']}:", done=""),
            *([_stop(flying)] if flying else []),
        ]


class Cycles(View):
    name = "Cycles"
    empty = (
        "No cycle has flown yet.\n\nPress 2 to give a bee work, or in another terminal:\n\nocomb run -- ls"
    )

    async def fetch(self, link: Link) -> list[Record]:
        return list(
            await link.call("Cycles", min((self.cursor or 0) + CYCLES_AT_A_TIME, MOST_CYCLES), "", "")
        )

    def columns(self, row: Record) -> Sequence[str]:
        state = (
            row["harvest"]
            if row["status"] in ("done", "held") and row["harvest"] != "none"
            else row["status"]
        )
        return lines.moment(row["started"]), row["bee"], state, row["summary"]

    def title(self, row: Record) -> str:
        return f"cycle {row['id']} of {row['bee']}: {row['status']}"

    async def detail(self, row: Record, page: Page) -> None:
        cycle = await page.link.call("Cycle", row["id"])
        page.main.show([*lines.receipt(cycle), *([Line(), *_answer(cycle)] if cycle["answer"] else [])])
        if row["status"] == "flying":
            page.main.add([Line(), Line("Press 4 to watch it live.", "dim")])
        elif row["harvest"] in ("landed", "held", "undone"):
            await _show_diff(row["id"], page)

    def actions(self, row: Record) -> list[Action]:
        if row["status"] == "flying":
            return [_stop(row)]
        question = f"Undo {row['id']} of {row['bee']}: {row['summary']}?"
        undo = Action("u", "undo", ("Undo", row["id"]), question, done="undone; undoing {} brings it back")
        return [undo] if row["harvest"] == "landed" else []


class Cells(View):
    name = "Cells"
    empty = (
        "No cell (sandbox) is in flight.\n\n"
        "A bee at work appears here, with what it uses and its live output.\n\n"
        "Press 3 to see how the last cycles ended."
    )
    follows = True

    async def fetch(self, link: Link) -> list[Record]:
        """A cycle and its checks have a cell each, under one id. The last is the one at work."""
        return list({cell["id"]: cell for cell in await link.call("CellList")}.values())

    def version(self, row: Record) -> object:
        return row["id"]

    def columns(self, row: Record) -> Sequence[str]:
        usage, limit = row["usage"], row["enforced"].get("memory")
        memory = size(usage["memory"]) + (f" of {size(limit)}" if limit else "")
        return (
            row["bee"],
            "frozen" if usage["frozen"] else "flying",
            row["enclosure"] if row["protected"] else "unprotected",
            lines.duration(usage["seconds"]),
            f"{memory}, {count(usage['tasks'], 'task')}, {usage['cpu_seconds']:.1f} s of CPU",
        )

    def title(self, row: Record) -> str:
        return f"cycle {row['id']} of {row['bee']}, live"

    async def detail(self, row: Record, page: Page) -> None:
        page.main.show(lines.prose((await page.link.call("Cycle", row["id"]))["summary"], "bold", "> "))
        if row["bee"] == KEEPER:
            page.main.add([Line("The output of `ocomb run` goes to its own terminal.", "dim", "· ")])
        await _follow(row["id"], page)

    def actions(self, row: Record) -> list[Action]:
        if row["usage"]["frozen"]:
            return [Action("t", "thaw", ("CellThaw", row["id"]), done="{} flies on"), _stop(row)]
        return [
            Action("f", "freeze", ("CellFreeze", row["id"]), done="{} is frozen, with its clock"),
            _stop(row),
        ]


def _stop(cycle: Record) -> Action:
    question = f"Stop {cycle['id']} of {cycle['bee']}? What it has changed is held."
    return Action("s", "stop", ("Stop", cycle["id"]), question, done=f"stopped {cycle['id']}")


async def _exchanges(bee: Record, link: Link) -> list[Record]:
    return list(await link.call("Cycles", EXCHANGES_SHOWN, "", bee["name"]))


def _flying(cycles: list[Record]) -> Record | None:
    return next((cycle for cycle in cycles if cycle["status"] == "flying"), None)


def _is_message(item: Record) -> bool:
    return bool(item["kind"] == "message")


def _is_tainted(item: Record) -> bool:
    return bool(item["details"].get("tainted"))


def _kind(item: Record) -> str:
    kind: str = "changes" if item["kind"] == "harvest" else item["kind"]
    return f"tainted {kind}" if _is_tainted(item) else kind


def _answer(cycle: Record) -> list[Line]:
    answer = cycle["answer"]
    rest = [Line(f"`ocomb log {cycle['receipt']['id']}` has the rest", "dim", "· ")]
    return (
        [*lines.quoted(answer[:_LONGEST_ANSWER]), *(rest if answer[_LONGEST_ANSWER:] else [])]
        if answer
        else []
    )


async def _show_message(item: Record, page: Page) -> None:
    message = await page.link.call("HeldMessage", item["id"])
    page.main.add([Line(), *lines.quoted(message["text"])])
    if message["evidence"]:
        page.evidence.show(lines.quoted(message["evidence"].rstrip()))
        page.evidence.display = True


async def _show_diff(cycle: str, page: Page) -> None:
    content = bytearray()
    async for chunk in page.link.stream("Diff", cycle):
        content += chunk
        if len(content) > LARGEST_DIFF:
            break
    unread = lines.patch(bytes(content))
    while len(page.main.lines) < LONGEST_DIFF and (batch := list(islice(unread, 5000))):
        page.main.add(batch)
        await asyncio.sleep(0.001)
    if len(content) > LARGEST_DIFF or next(unread, None):
        raise BadInput(
            "this diff is too large to show whole", f"ocomb diff {cycle}; then ocomb approve {cycle}"
        )


async def _follow(cycle: str, page: Page) -> None:
    """A command's output comes in pieces, so its last line may be `unfinished`, and is then drawn again."""
    pending, unfinished = b"", ""
    async for chunk in page.link.stream("Follow", cycle):
        *steps, pending = (pending + chunk).split(b"\n")
        for step in map(json.loads, steps):
            if step["kind"] != "output":
                said = step["kind"] == "text"
                page.main.add(lines.quoted(step["text"]) if said else lines.prose(step["text"], "dim", "· "))
                unfinished = ""
                continue
            if unfinished:
                page.main.lines.pop()
            *whole, last = lines.quoted(unfinished + step["text"])
            unfinished = last.text
            page.main.add([*whole, last] if unfinished else whole)
            await asyncio.sleep(0)
        # The daemon skips ahead for a slow reader, so a flood costs us a few frames a second.
        await asyncio.sleep(FRAME_SECONDS)
