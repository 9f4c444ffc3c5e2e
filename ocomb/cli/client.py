"""A blocking client of one hive's daemon. It reads each method's signature from the XML in dbus/."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import click
from jeepney import DBusAddress, HeaderFields, MessageFlag, MessageType, new_method_call
from jeepney.io.blocking import DBusConnection, open_dbus_connection

from ocomb import errors
from ocomb.cli import completion
from ocomb.cli.progress import progress
from ocomb.errors import BadInput, NeedsPassphrase, NotFound, Refusal, Unavailable
from ocomb.hive.layout import Layout, all_hives, named_hive
from ocomb.wire import ERROR_PREFIX, HINT_MARK, INTERFACES, OBJECT, PREFIX, pack

_NOBODY_THERE = ("org.freedesktop.DBus.Error.NameHasNoOwner", "org.freedesktop.DBus.Error.ServiceUnknown")
# What a slow call is said to be doing.
_DOING = {
    "Approve": "landing",
    "Land": "inspecting and landing",
    "Undo": "undoing",
    "Diff": "gathering the changes",
    "Stop": "stopping the cycle",
    "CellStop": "stopping the cycle",
    "Prove": "trying the walls",
    "ReplayProof": "trying the walls",
    "Wait": "inspecting and landing",
}

hive_option = click.option(
    "--hive", metavar="NAME", shell_complete=completion.hives, help="The hive (project) to act on."
)


class Asleep(Unavailable):
    """The daemon is not running."""


class Lost(Unavailable):
    """The daemon ended during a call."""


class Hive:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._connection: DBusConnection | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method, starting the daemon if need be. Records come back as dictionaries."""
        try:
            try:
                return self.call_if_awake(method, *arguments)
            except Asleep:
                from ocomb.cli.lifecycle import start

                start(self.layout)
                return self.call_if_awake(method, *arguments)
        except NeedsPassphrase:
            self.authorize()
            return self.call_if_awake(method, *arguments)

    def authorize(self) -> None:
        from ocomb.cli.keys import ask_line, by_descriptor

        with by_descriptor(ask_line("The hive's passphrase")) as given:
            self.call_if_awake("Authorize", given)

    def call_if_awake(self, method: str, *arguments: Any) -> Any:
        return self.send(method, *arguments)()

    def send(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Make a call now. Returns the function that awaits its answer, before any other call."""
        interface, types = _declared(method)
        body = tuple(pack(value, kind, _variant) for value, kind in zip(arguments, types, strict=True))
        call = new_method_call(
            DBusAddress(OBJECT, self.layout.bus_name, interface), method, "".join(types), body
        )
        call.header.flags |= MessageFlag.no_auto_start
        try:
            self._connection = self._connection or open_dbus_connection(self.layout.bus_address(), True, 25)
            self._connection.send(call, serial := next(self._connection.outgoing_serial))
        except (FileNotFoundError, ConnectionError):
            self._connection = None
            raise self._asleep() from None
        return functools.partial(self._answer, self._connection, method, serial)

    @contextmanager
    def stream(self, method: str, *arguments: Any) -> Iterator[BinaryIO]:
        """Call a method that answers with a stream."""
        with self.call(method, *arguments).to_file("rb") as answer:
            try:
                yield answer
            except ConnectionResetError:
                raise self._lost() from None

    def _answer(self, connection: DBusConnection, method: str, serial: int) -> Any:
        try:
            with progress(_DOING.get(method, f"waiting for hive {self.layout.name}")):
                while (reply := connection.receive()).header.fields.get(HeaderFields.reply_serial) != serial:
                    pass
        except ConnectionError:
            self._connection = None
            raise self._lost() from None
        if reply.header.message_type == MessageType.error:
            raise self._refusal(reply.header.fields[HeaderFields.error_name], "".join(reply.body[:1]))
        return _unpack(reply.body[0]) if reply.body else None

    def _refusal(self, name: str, text: str) -> Refusal:
        if name in _NOBODY_THERE:
            return self._asleep()
        if name == "org.freedesktop.DBus.Error.NoReply":
            return self._lost()
        if not name.startswith(ERROR_PREFIX):
            return Unavailable(text, "after an upgrade, run `ocomb awake restart`")
        message, mark, hint = text.rpartition(HINT_MARK)
        kind: type[Refusal] = getattr(errors, name.removeprefix(ERROR_PREFIX), Refusal)
        return kind(message, hint) if mark else kind(text)

    def _asleep(self) -> Refusal:
        return Asleep(f"hive {self.layout.name} is asleep", "ocomb awake start")

    def _lost(self) -> Refusal:
        return Lost(f"hive {self.layout.name} stopped before it had answered", "ocomb log last")


def on_hive(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the option --hive, and the chosen `Hive` as its first argument."""

    @functools.wraps(command)
    def with_hive(*arguments: Any, hive: str | None, **options: Any) -> Any:
        return command(Hive(chosen_hive(hive)), *arguments, **options)

    return hive_option(with_hive)


def chosen_hive(name: str | None) -> Layout:
    if name := name or os.environ.get("OCOMB_HIVE"):
        return named_hive(name)
    hives = all_hives()
    if not hives:
        raise NotFound("there is no hive yet", "in your project, run `ocomb hive init NAME --honey .`")
    if len(hives) == 1:
        return hives[0]
    if len(nearest := hives_here(hives)) != 1:
        names = ", ".join(hive.name for hive in nearest or hives)
        raise BadInput(f"which hive? There are {names}", "add --hive NAME, or set OCOMB_HIVE")
    return nearest[0]


def hives_here(hives: list[Layout]) -> list[Layout]:
    """Those whose honey most closely holds the current folder."""
    here = Path.cwd()
    holding = {hive: honey for hive in hives if (honey := honey_of(hive)) and here.is_relative_to(honey)}
    return [hive for hive, honey in holding.items() if honey == max(holding.values())]


def honey_of(layout: Layout) -> Path | None:
    """A light reading of the settings, for finding hives. The daemon is their judge."""
    import tomllib

    try:
        settings = tomllib.loads(layout.settings.read_text("utf-8-sig"))
        return layout.honey(str(settings.get("honey", "honey")))
    except (OSError, ValueError):
        return None


def _declared(method: str) -> tuple[str, list[str]]:
    for interface in INTERFACES:
        xml = (Path(__file__).parents[1] / "dbus" / f"{PREFIX}{interface}.xml").read_text("utf-8")
        if body := xml.partition(f'<method name="{method}">')[2].partition("</method>")[0]:
            return PREFIX + interface, re.findall(r'type="([^"]+)" direction="in"', body)
    raise LookupError(f"dbus/ declares no method {method}")


def _variant(signature: str, value: Any) -> tuple[str, Any]:
    return signature, value


def _unpack(value: Any) -> Any:
    """The API has no D-Bus structs, so every tuple is one of jeepney's variants."""
    if isinstance(value, tuple):
        return _unpack(value[1])
    if isinstance(value, dict):
        return {key: _unpack(item) for key, item in value.items()}
    return [_unpack(item) for item in value] if isinstance(value, list) else value
