"""The man pages, from the command line's own tree, the manual and the D-Bus XML."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

import click
from roff import bold, document, escape, example, heading, line

from ocomb import __version__, cli, errors, wire
from ocomb.cli import awake, outcome, run

SOURCE = Path(__file__).resolve().parents[1]
BUS_PAGE = "org.opencomb.Hive"
REFUSALS = [
    errors.Refusal,
    *(kind for kind in errors.Refusal.__subclasses__() if kind.__module__ == errors.__name__),
]
EXIT_CODES = {
    0: "Success.",
    **{
        code: " Or: ".join(kind.__doc__ for kind in REFUSALS if kind.exit_code == code)
        for code in {kind.exit_code for kind in REFUSALS}
    },
    awake.NOT_RUNNING: "From `ocomb awake status`: the hive is asleep.",
    outcome.HELD: "From a command that follows a cycle: its harvest (changes) is held in the inbox. "
    "From `ocomb guard check`: the call would be put to you.",
    run.NOT_RUN: "From `ocomb run`: the command could not be run. Any other code is the command's own.",
    130: "It was interrupted by Ctrl-C.",
    141: "The reader of its output went away.",
}
ENVIRONMENT = {
    "OCOMB_HIVE": "The hive to act on, unless `--hive` names one. Without either, it is the hive whose honey "
    "(project) holds the current folder, or else the only one.",
    "OCOMB_HOME": "The folder that holds the hives, in place of `~/.home`.",
}
FILES = {
    "~/.home/NAME/": "A hive: its settings, vault, history and held work.",
    "~/.config/ocomb/NAME.env": "Tells the unit `ocomb@NAME.service` where its hive is.",
    "/usr/share/doc/ocomb/docs/": "The manual, where a package installed ocomb.",
}


def pages() -> dict[str, str]:
    top = click.Context(cli.ocomb, info_name="ocomb")
    groups = [each for each in _children(top) if isinstance(each.command, click.Group)]
    bodies = {
        ("ocomb", 1): (_summary(top), _top_page(top)),
        **{(f"ocomb-{each.info_name}", 1): (_summary(each), _group_page(each)) for each in groups},
        ("ocomb", 5): ("the settings of a hive and of its bees", _manual("settings")),
        ("ocomb", 7): ("concepts and threat model", _manual("concepts", "security")),
        (BUS_PAGE, 5): ("the D-Bus API of an ocomb hive", _bus_page()),
    }
    made = {}
    for (name, section), (summary, body) in bodies.items():
        others = [page for page in bodies if page != (name, section)]
        related = (
            others if (name, section) == ("ocomb", 1) else [page for page in others if page[0] == "ocomb"]
        )
        lines = [
            r".\" Written by tests/regenerate.",
            f'.TH {escape(name.upper())} {section} "" "ocomb {__version__}" "ocomb manual"',
            *(".nr HY 0", ".nh", ".ds AD l", ".ad l"),
            *(heading("Name"), rf"{escape(name)} \- {escape(summary)}"),
            *body,
            *(heading("See also"), ",\n".join(f"{bold(page)}({number})" for page, number in related)),
        ]
        # A heading opens a paragraph by itself.
        made[f"{name}.{section}"] = re.sub(r"(?m)^(\.S[HS] .*\n)\.PP\n", r"\1", "\n".join(lines) + "\n")
    return made


def _top_page(top: click.Context) -> Iterator[str]:
    yield from (heading("Synopsis"), _usage(top), heading("Description"), *_help(top))
    yield from (".PP", line("`ocomb`(7) explains the words. Every command takes `--help`."))
    yield from (heading("Options"), *_options(top))
    commands = {each.info_name: each for each in _children(top)}
    for title, names in cli.SECTIONS.items():
        yield heading(f"{title} commands")
        for name in names:
            if isinstance(commands[name].command, click.Group):
                yield heading(f"ocomb {name}", minor=True)
                yield line(f"{commands[name].command.get_short_help_str(200)} See `ocomb-{name}`(1).")
            else:
                yield from _command(commands[name])
    yield from _exit_codes()
    yield from _terms("Environment", ENVIRONMENT.items())
    yield from _terms("Files", FILES.items())


def _group_page(group: click.Context) -> Iterator[str]:
    yield from (heading("Synopsis"), "\n.br\n".join(map(_usage, _leaves(group))))
    yield from (heading("Description"), *_help(group), *_options(group), heading("Commands"))
    for leaf in _leaves(group):
        yield from _command(leaf)
    yield from _exit_codes()


def _children(parent: click.Context) -> Iterator[click.Context]:
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            if (command := group.get_command(parent, name)) and not command.hidden:
                yield click.Context(command, parent, name)


def _leaves(group: click.Context) -> Iterator[click.Context]:
    """Every command beneath `group` that does something by itself."""
    for child in _children(group):
        if not isinstance(child.command, click.Group) or child.command.invoke_without_command:
            yield child
        yield from _leaves(child)


def _summary(context: click.Context) -> str:
    sentence = context.command.get_short_help_str(200).removesuffix(".")
    return sentence[0].lower() + sentence[1:]


def _usage(context: click.Context) -> str:
    return f"{bold(context.command_path)} {escape(' '.join(context.command.collect_usage_pieces(context)))}"


def _command(context: click.Context) -> list[str]:
    return [heading(context.command_path, minor=True), _usage(context), *_help(context), *_options(context)]


def _help(context: click.Context) -> Iterator[str]:
    """click keeps the lines of a paragraph that opens with a backspace, and examples are written so."""
    text = inspect.cleandoc(context.command.help or "").partition("\f")[0]
    for paragraph in text.split("\n\n"):
        if paragraph.startswith("\b"):
            yield from example(textwrap.dedent(paragraph.partition("\n")[2]))
        else:
            yield from (".PP", _prose(paragraph))


def _prose(text: str) -> str:
    """Help texts know backquotes, and no other Markdown."""
    pieces = escape(" ".join(text.split())).split(escape("`"))
    return "".join(rf"\fB{piece}\fR" if index % 2 else piece for index, piece in enumerate(pieces))


def _options(context: click.Context) -> Iterator[str]:
    for option in context.command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            flags = ", ".join(map(bold, [*option.opts, *option.secondary_opts]))
            value = "" if option.is_flag else rf" \fI{escape(option.make_metavar(context))}\fR"
            repeats = " Can be repeated." if option.multiple and "repeat" not in record[1].lower() else ""
            yield from (".TP", flags + value, _prose(record[1] + repeats) or r"\&")


def _exit_codes() -> Iterator[str]:
    return _terms("Exit status", ((str(code), text) for code, text in sorted(EXIT_CODES.items())))


def _terms(title: str, terms: Iterable[tuple[str, str]]) -> Iterator[str]:
    yield heading(title)
    for term, meaning in terms:
        yield from (".TP", bold(term), _prose(meaning))


def _manual(first: str, *more: str) -> Iterator[str]:
    for name in (first, *more):
        text = (SOURCE / f"docs/{name}.md").read_text("utf-8")
        yield from document(text, title="Description" if name == first else None)


def _bus_page() -> Iterator[str]:
    yield heading("Description")
    yield line(
        "Each hive owns the name `org.opencomb.Hive.NAME` on the session bus, with `_` for each `-` in "
        f"NAME, and serves the object `{wire.OBJECT}`. A call to that name starts the hive. "
        "Records travel as `a{sv}`."
    )
    yield from example(
        f"busctl --user call org.opencomb.Hive.myhive {wire.OBJECT} \\\n    {wire.PREFIX}Queen1 Status"
    )
    for interface in wire.INTERFACES:
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        members = ElementTree.parse(SOURCE / f"dbus/{wire.PREFIX}{interface}.xml", parser).getroot()[0]
        yield f'.SH "{wire.PREFIX}{interface}"'
        for comment, member in zip(members[::2], members[1::2], strict=True):
            text = comment.text.partition(":")[2].replace("\N{NON-BREAKING HYPHEN}", "-")
            paragraphs = filter(str.strip, re.split(r"\n\s*(?=Keys of `)", text))
            yield from (".TP", _declaration(member), "\n.IP\n".join(map(_prose, paragraphs)) or r"\&")
    yield from _terms("Errors", ((wire.ERROR_PREFIX + kind.__name__, kind.__doc__) for kind in REFUSALS))


def _declaration(member: ElementTree.Element) -> str:
    name = bold(member.attrib["name"])
    if member.tag == "property":
        return f"property {member.get('type')} {name}"
    given = [rf"{arg.get('type')} \fI{arg.get('name')}\fR" for arg in member if arg.get("direction") != "out"]
    returned = "".join(rf" \(-> {arg.get('type')}" for arg in member if arg.get("direction") == "out")
    return f"{member.tag} {name}({', '.join(given)}){returned}"
