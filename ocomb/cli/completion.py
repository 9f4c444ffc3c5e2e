"""What the Tab key offers. It never starts a daemon, and gives up on one that is slow."""

import signal
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from ocomb.errors import Refusal
from ocomb.hive.layout import all_hives
from ocomb.text import harmless

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from ocomb.cli.client import Hive

PATIENCE = 2
# Each is a word, and what a shell may show beside it.
Offers = Iterable[tuple[str, str]]
Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]


def script(shell: str) -> str:
    """What bash, zsh or fish loads."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "fish": FishComplete, "zsh": ZshComplete}[shell]
    source = kind(click.Command("ocomb"), {}, "ocomb", "_OCOMB_COMPLETE").source()
    # Autoloaded, click's own would spend the second Tab on this line, and offer nothing.
    return f"{source}compdef _ocomb_completion ocomb\n" if shell == "zsh" else source


def _completer(offer: Callable[[click.Context], Offers]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, begun: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(PATIENCE)
        try:
            offers = dict(offer(context)).items()
        except (Refusal, OSError):
            return []
        finally:
            signal.alarm(0)
        return [
            CompletionItem(word, help=harmless(about)[:60] or None)
            for word, about in offers
            if word.startswith(begun) and word == harmless(word)
        ]

    return complete


def _give_up(*_: object) -> None:
    raise Refusal("the hive is slow")


def _hive(context: click.Context) -> "Hive":
    from ocomb.cli.client import Hive, chosen_hive

    while not context.params.get("hive") and context.parent:
        context = context.parent
    return Hive(chosen_hive(context.params.get("hive")))


def _listed(method: str, *arguments: object, word: str = "id", about: str, last: bool = True) -> Completer:
    def offer(context: click.Context) -> Offers:
        rows = _hive(context).call_if_awake(method, *arguments)
        yield from ((str(row[word]), row[about]) for row in rows)
        if rows and last:
            yield "last", "the newest"

    return _completer(offer)


@_completer
def hives(_: click.Context) -> Offers:
    return [(layout.name, "") for layout in all_hives()]


@_completer
def bees(context: click.Context) -> Offers:
    return [(file.stem, "") for file in sorted(_hive(context).layout.bees.glob("*.toml"))]


@_completer
def secrets(context: click.Context) -> Offers:
    return [(name, "") for name in _hive(context).call_if_awake("VaultList")]


cycles = _listed("Cycles", 50, "", "", about="summary")
items = _listed("Inbox", about="title")
missions = _listed("Missions", False, about="prompt")
cells = _listed("CellList", about="bee")
rules = _listed("Rules", about="pattern", last=False)
swarmlets = _listed("Swarmlets", word="name", about="schedule", last=False)


def cycles_or_files(context: click.Context, parameter: click.Parameter, begun: str) -> list["CompletionItem"]:
    """bash takes words or files, but not both."""
    found = cycles(context, parameter, begun) if begun else []
    return found or click.Path().shell_complete(context, parameter, begun)
