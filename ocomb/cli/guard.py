"""`ocomb guard`."""

import sys
from pathlib import Path

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, hive_option, on_hive
from ocomb.cli.options import auth_option
from ocomb.cli.output import Record, fields, json_option, note, say, show_json, table, when
from ocomb.errors import BadInput
from ocomb.text import count, harmless

EXIT_CODES = {"allow": 0, "deny": 1, "ask": 4}
_SHORT_NAMES = {"shell": "shell_exec", "read": "file_io:read", "write": "file_io:write", "net": "web_fetch"}
_SHORTEST_SECRET = 16
_WHOLE = click.IntRange(-(2**31), 2**31)


@click.group()
def guard() -> None:
    """Set and explain the rules on tool calls, and read the digest.

    \b
      ocomb guard check mia 'shell:git push'
      ocomb guard digest
    """


@guard.command()
@json_option
@on_hive
def status(hive: Hive, as_json: bool) -> None:
    """Show who decides, by which rules, and which ring holds each badge."""
    state = hive.call("GuardStatus")
    if as_json:
        show_json(state)
        return
    deciders = {
        "policy": "the local rules",
        "manual": "you, call by call",
        "hub": f"the hub at {state['hub']}",
    }
    fields(
        [
            ("mode", "enforcing" if state["enforcing"] else "observing: the local rules stop nothing"),
            ("decided by", deciders[state["auth"]]),
            ("rules", state["rules"]),
            ("floor", state["floor"] and f"{count(state['floor_rules'], 'rule')} from {state['floor']}"),
            ("hooks", state["hooks"] or ""),
            ("reviewer", state["reviewer"]),
            *((f"{badge} badge", ring) for badge, ring in state["rings"].items()),
            ("warning", state["warnings"]),
        ]
    )


@guard.command()
@click.argument("bee", shell_complete=completion.bees)
@click.argument("action")
@auth_option
@json_option
@on_hive
def check(hive: Hive, bee: str, action: str, auth: str | None, as_json: bool) -> None:
    """Explain the verdict on an action, without running anything.

    ACTION is shell:COMMAND, read:PATH, write:PATH, net:HOST, net:external or tool:NAME. A path is relative
    to the honey (the project). The exit code is 0 for allow, 1 for deny and 4 for ask.
    """
    verdict = hive.call("Check", bee, action, auth or "")
    if as_json:
        show_json(verdict)
    else:
        fields([("verdict", verdict["decision"]), ("by", verdict["rule"]), ("reason", verdict["reason"])])
        if len({finding["subject"] for finding in verdict["findings"]}) > 1:
            say("")
            table(verdict["findings"], {"VERDICT": "decision", "ON": "subject", "BY": "rule"}, "")
    sys.exit(EXIT_CODES[verdict["decision"]])


@guard.command()
@click.argument("mode", type=click.Choice(["on", "off"]), default="on")
@on_hive
def enforce(hive: Hive, mode: str) -> None:
    """Enforce the rules (on), or only log what they would do (off).

    Badges, the floor, the hub, hooks and the cell's walls stand either way.
    """
    hive.call("Enforce", mode == "on")
    say(
        "Rules are enforced."
        if mode == "on"
        else "Rules are only observed: `ocomb guard digest` lists the hits."
    )


@guard.command()
@click.option("--days", type=_WHOLE, default=1, metavar="N", help="Go back this many days before today.")
@json_option
@on_hive
def digest(hive: Hive, days: int, as_json: bool) -> None:
    """The morning page: what landed, what waits, what was refused, what it cost."""
    page = hive.call("Digest", days)
    if as_json:
        show_json(page)
        return
    say(f"{hive.layout.name}: {count(page['cycles'], 'cycle')} since {when(page['since'])[:16]}")
    refused = [each for each in page["incidents"] if each["kind"] in ("refused", "observed")]
    sections = {
        "Landed": [
            _line(each, count(each["file_count"], "file"), each["summary"]) for each in page["landed"]
        ],
        "Waiting for you": [
            _line(each, each["kind"], each["title"], each["reasons"][-1:]) for each in page["waiting"]
        ],
        "Not finished": [_line(each, each["status"], each["summary"]) for each in page["troubled"]],
        "Alarms": [_incident(each) for each in page["incidents"] if each not in refused],
        "Refused": list(map(_incident, refused)),
        "Cost": [_cost(each) for each in page["costs"]],
    }
    for title, lines in sections.items():
        if lines or title not in ("Not finished", "Alarms"):
            say(f"\n{title}", bold=True)
            say("\n".join(f"  {line}" for line in lines or ["nothing"]))


def _line(record: Record, label: str, text: str, reasons: list[str] | None = None) -> str:
    head = f"{record.get('id') or record['cycle']}  {record['bee']}  {label}: {harmless(text)[:100]}"
    return head + "".join(f"\n      {harmless(reason)}" for reason in reasons or ())


def _incident(incident: Record) -> str:
    times = f" {incident['times']} times" if incident["times"] > 1 else ""
    return _line(incident, incident["kind"] + times, incident["what"], [incident["why"]])


def _cost(spent: Record) -> str:
    money = f", costing {spent['cost']:,.2f}" if spent["cost"] else ""
    return f"{spent['bee']}  {count(spent['tokens'], 'token')}{money}"


@guard.group(invoke_without_command=True)
@json_option
@hive_option
@click.pass_context
def rules(context: click.Context, hive: str | None, as_json: bool) -> None:
    """List and change the rules that allow, ask or deny.

    \b
      ocomb guard rules
      ocomb guard rules add ask shell 'git push *'
    """
    if not context.invoked_subcommand:
        context.invoke(list_rules, hive=hive, as_json=as_json)
    else:
        context.default_map = {context.invoked_subcommand: {"hive": hive}}


@rules.command("list")
@json_option
@on_hive
def list_rules(hive: Hive, as_json: bool) -> None:
    """List the rules, the one that would win first."""
    found = hive.call("Rules")
    if as_json:
        show_json(found)
        return
    columns = ("id", "priority", "decision", "capability", "pattern", "reason")
    table(found, {column.upper(): column for column in columns}, "There are no rules.")


@rules.command()
@click.argument("decision", type=click.Choice(list(EXIT_CODES)))
@click.argument("capability")
@click.argument("pattern")
@click.option("--reason", default="", metavar="TEXT", help="What the bee is told.")
@click.option(
    "--priority", type=_WHOLE, default=0, metavar="N", help="The highest wins; a tie goes to the strictest."
)
@on_hive
def add(hive: Hive, decision: str, capability: str, pattern: str, reason: str, priority: int) -> None:
    """Add a rule.

    CAPABILITY is shell, read, write, file_io, net or tool. PATTERN is a glob, or a regex if it starts with ^.

    \b
      ocomb guard rules add ask shell 'git push *'
      ocomb guard rules add deny write 'migrations/*' --reason 'migrations are written by hand'
    """
    rule = hive.call("RuleAdd", _SHORT_NAMES.get(capability, capability), pattern, decision, reason, priority)
    say(f"Added rule {rule['id']}, a {'regex' if pattern.startswith('^') else 'glob'}: {_brief(rule)}")


@rules.command()
@click.argument("id", type=_WHOLE, shell_complete=completion.rules)
@on_hive
def remove(hive: Hive, id: int) -> None:
    """Remove a rule."""
    hive.call("RuleRemove", id)
    say(f"Removed rule {id}.")


@rules.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@on_hive
def import_rules(hive: Hive, file: Path) -> None:
    """Take the permissions of an opencode.json, where the last match wins.

    They rank below your own rules. Importing the same file again replaces them.
    """
    done = hive.call("RulesImport", str(file.resolve()), _read(file))
    say(f"Imported {count(done['rules'], 'rule')}.")
    for shadow in done["shadowed"]:
        say(f"shadowed: {_brief(shadow['rule'])} never decides, because of {_brief(shadow['by'])}")
    for remark in done["remarks"]:
        say(remark)


def _brief(rule: Record) -> str:
    return harmless(f"{rule['decision']} {rule['capability']} `{rule['pattern']}`")


def _read(file: Path) -> str:
    from ocomb.guard.rulefile import read_bounded

    try:
        return read_bounded(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{file} is not UTF-8 text", "save it as UTF-8") from None
    except BadInput as error:
        raise BadInput(f"cannot read {file}: {error}") from None


@guard.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--secret-file", required=True, type=click.Path(path_type=Path), help="The secret that hives sign with."
)
@click.option("--listen", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=18810, show_default=True, metavar="N", help="The port."
)
def serve(file: Path, secret_file: Path, listen: str, port: int) -> None:
    """Be a hub: answer hives' requests from a rules file.

    FILE is an SQLite database with the table auth_rules, or an opencode.json. A change to it governs the
    next request. Each hive needs `hub` under [guard] in hive.toml, and the secret in its vault as `hub`.
    """
    import asyncio

    from ocomb.guard import serve as hub
    from ocomb.guard.rulefile import RuleFile

    if len(secret := _read(secret_file).strip()) < _SHORTEST_SECRET:
        raise BadInput(
            f"the secret is shorter than {_SHORTEST_SECRET} characters",
            f"openssl rand -hex 32 > {secret_file}",
        )
    served = RuleFile(file)
    note(f"{count(len(served.read().all), 'rule')} in {file}")
    asyncio.run(hub.serve(served, secret, listen, port, lambda line: say(harmless(line))))
