"""The `ocomb` command. Each subcommand is imported only when it is the one asked for."""

import gc

gc.set_threshold(50_000)  # A start makes no garbage, yet looking for some would take a twentieth of it.
# ruff: noqa: E402

import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from ocomb import __version__
from ocomb.cli import completion
from ocomb.cli.output import complain
from ocomb.errors import BadInput, Refusal

# Each command is `module:attribute` in this package.
SECTIONS = {
    "Work": {
        "run": "run:run",
        "bee": "bee:bee",
        "swarmlet": "swarmlet:swarmlet",
        "queen": "queen:queen",
        "waggle": "waggle:waggle",
    },
    "Review": {
        "inbox": "inbox:inbox",
        "approve": "inbox:approve",
        "reject": "inbox:reject",
        "diff": "harvest:diff",
        "land": "harvest:land",
        "undo": "harvest:undo",
        "log": "history:log",
        "why": "history:why",
        "dashboard": "dashboard:dashboard",
        "tui": "tui:tui",
    },
    "Safety": {
        "guard": "guard:guard",
        "propolis": "propolis:propolis",
        "cell": "cell:cell",
        "prove": "prove:prove",
    },
    "Set-up": {
        "hive": "hive:hive",
        "awake": "awake:awake",
        "setup": "setup:setup",
        "doctor": "doctor:doctor",
    },
}
COMMANDS = {name: place for section in SECTIONS.values() for name, place in section.items()}
# click tries these on every command and long option that is typed.
FRENCH = {
    "parler": "ask",
    "verifier": "verify",
    "coffre": "vault",
    "quarantaine": "quarantine",
    "teinte": "taint",
    "promouvoir": "promote",
    "sans-moteur": "no-engine",
}


class Ocomb(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), _load(name).get_short_help_str(100)) for name in names])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            raise BadInput(f"there is no command {args[0]}", _nearest(args[0]))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """click would turn each of these into exit code 1."""
        try:
            try:
                super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            _end_by("SIGINT")
        except BrokenPipeError:
            _end_by("SIGPIPE")


def _load(name: str) -> click.Command:
    module, attribute = COMMANDS[name].split(":")
    command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
    return command


def _nearest(typed: str) -> str:
    """The commands of that name in a group, or else the one that is spelt most like it."""
    from difflib import get_close_matches

    name = FRENCH.get(typed, typed)
    found = [f"{group} {name}" for group in COMMANDS if name in getattr(_load(group), "commands", ())]
    found = found or get_close_matches(name, COMMANDS, 1) or ["--help"]
    return ", or ".join(f"ocomb {words}" for words in found)


@click.group(
    cls=Ocomb,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": lambda word: FRENCH.get(word, word),
    },
)
@click.option("--hive", metavar="NAME", shell_complete=completion.hives, help="The hive (project) to act on.")
@click.version_option(__version__, prog_name="ocomb")
def ocomb(hive: str | None) -> None:
    """Leave AI agents working unattended.

    Each piece of work runs in a cell (a sandbox) without your keys. Its changes are inspected, then
    landed with a signed receipt or held in your inbox.

    \b
      ocomb hive init myhive --honey ~/project
      ocomb run -- claude
    """
    if hive:
        os.environ["OCOMB_HIVE"] = hive


def main() -> NoReturn:
    _mend_streams()
    try:
        sys.exit(ocomb(prog_name="ocomb", standalone_mode=False))
    except click.ClickException as error:
        sys.exit(_misused(error))
    except click.Abort as abort:
        if isinstance(abort.__context__, KeyboardInterrupt):
            _end_by("SIGINT")
        sys.exit(complain(Refusal("nothing was done")))
    except (Refusal, OSError) as error:
        code = complain(error)
        # What could not be written must not be tried again at exit, where it gives a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(code)
    finally:
        gc.freeze()  # Or the exit walks every object, which takes longer than a call to the daemon.


def _mend_streams() -> None:
    """A closed stream becomes /dev/null, before a socket can take its number. Any text can be printed."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
        getattr(sys, name).reconfigure(errors="backslashreplace")


def _misused(error: click.ClickException) -> int:
    """Put click's complaints as ocomb puts its own. A group that is given no command shows its help."""
    message, context = error.format_message(), getattr(error, "ctx", None)
    if context and message == context.get_help():
        click.echo(message)
        return 0
    hint = f"{context.command_path} --help" if context else ""
    return complain(BadInput(message[:1].lower() + message[1:].removesuffix("."), hint))


def _end_by(name: str) -> NoReturn:
    """A shell ends its loop, or keeps quiet, only if its command really died of the signal."""
    import signal

    number = signal.Signals[name]
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
