"""`ocomb doctor`: try what ocomb needs of this machine."""

import sys

import click

from ocomb.cli.output import json_option, say, show_json
from ocomb.cli.progress import progress
from ocomb.text import harmless

_COLOURS = {"ok": None, "limited": "yellow", "failed": "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Try what ocomb needs of this machine, and print the fixes.

    With something `limited`, cycles (pieces of work) still run. With something `failed` they do not, and
    the exit code is 1.
    """
    import asyncio

    import msgspec

    from ocomb.queen.checkup import Check, Checkup

    async def examine() -> list[Check]:
        checks: list[Check] = []
        coming = aiter(Checkup().run())
        while True:
            with progress("trying this machine"):
                if not (check := await anext(coming, None)):
                    return checks
            checks.append(check)
            if not as_json:
                say(f"{check.grade:8} {check.name:16} {harmless(check.detail)}", fg=_COLOURS[check.grade])
                if check.fix:
                    say(f"{'':25} fix: {harmless(check.fix)}")

    checks = asyncio.run(examine())
    if as_json:
        show_json(msgspec.to_builtins(checks))
    sys.exit(1 if any(check.grade == "failed" for check in checks) else 0)
