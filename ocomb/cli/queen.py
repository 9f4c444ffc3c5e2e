"""`ocomb queen`: the hive's orchestrator."""

import click

from ocomb.cli.capabilities import capabilities


@click.group()
def queen() -> None:
    """Direct the hive's work."""


queen.add_command(capabilities)
