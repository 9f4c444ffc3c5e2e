"""`ocomb propolis taint` and `promote`."""

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.inbox import approve, show_item, show_message
from ocomb.cli.output import json_option, note, show_json
from ocomb.errors import NotFound


@click.command()
@json_option
@on_hive
def taint(hive: Hive, as_json: bool) -> None:
    """Show what public bees have made and waits for you: each proposal beside its raw evidence."""
    goods = hive.call("Taint")
    if as_json:
        show_json(goods)
        return
    for each in goods:
        show_item(each["item"])
        show_message(each)
    note(
        "\nhint: ocomb propolis promote ID, or ocomb reject ID" if goods else "Nothing tainted waits.",
        dim=True,
    )


@click.command()
@click.argument("id", shell_complete=completion.items)
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@on_hive
@click.pass_context
def promote(context: click.Context, hive: Hive, id: str, paths: tuple[str, ...]) -> None:
    """Approve tainted goods, so that private bees may read them. Their origin stays on record."""
    tainted = [each["item"]["id"] for each in hive.call("Taint")]
    if id == "last" and tainted:
        id = tainted[-1]
    if not any(each.startswith(id) for each in tainted):
        raise NotFound(f"nothing tainted called {id} waits", "ocomb propolis taint")
    context.invoke(approve, hive=hive.layout.name, id=id, paths=paths)
