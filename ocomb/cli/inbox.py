"""`ocomb inbox`, `approve` and `reject`."""

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.options import in_honey
from ocomb.cli.output import Record, folded, json_option, note, say, say_done, show_json, when
from ocomb.text import harmless


@click.command()
@json_option
@on_hive
def inbox(hive: Hive, as_json: bool) -> None:
    """List all that waits for you, with its reason."""
    items = hive.call("Inbox")
    if as_json:
        show_json(items)
        return
    for item in items:
        show_item(item)
    note(
        "\nhint: ocomb diff ID, ocomb approve ID [PATH…], ocomb reject ID [REASON]"
        if items
        else "Nothing waits.",
        dim=True,
    )


def show_item(item: Record) -> None:
    heading = f"{item['id']}  {item['kind']}  {item['bee']}  {when(item['since'])}  "
    say(heading + folded(harmless(item["title"]), len(heading)), bold=True)
    # A question's reasons hold a command, in which a fold would pass for the end of a line.
    for reason in item["reasons"]:
        lines = [line if item["kind"] == "question" else folded(line, 6) for line in reason.split("\n")]
        say("    " + "\n      ".join(lines))


def show_message(message: Record) -> None:
    for title in ("text", "evidence"):
        if message[title]:
            say(f"  {title}:", bold=True)
            say("  | " + message[title].rstrip().replace("\n", "\n  | "))


@click.command()
@click.argument("id", shell_complete=completion.items)
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@click.option("--always", is_flag=True, help="For a question: write a rule, so that it is not asked again.")
@on_hive
def approve(hive: Hive, id: str, paths: tuple[str, ...], always: bool) -> None:
    """Land held work or some PATHS of it, or allow what was asked.

    It never overwrites a newer edit, and refuses if the work has changed since `ocomb diff` showed it.
    The project's top folder (`.` from there) is all that does not conflict.

    \b
      ocomb approve last
      ocomb approve 3f9c src tests
    """
    chosen = [in_honey(hive, path) for path in paths]
    say_done(hive.call("Approve", id, [b""] if b"." in chosen else chosen, always))


@click.command()
@click.argument("id", shell_complete=completion.items)
@click.argument("words", metavar="[REASON]", nargs=-1)
@click.option("--reason", default="", metavar="TEXT", help="The same as REASON.")
@on_hive
def reject(hive: Hive, id: str, words: tuple[str, ...], reason: str) -> None:
    """Discard held work, or refuse what was asked. The bee is told the reason."""
    say_done(hive.call("Reject", id, " ".join((reason, *words)).strip()))
