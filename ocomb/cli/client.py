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
from ocomb.errors import BadInput, NeedsPassphrase, NotFound, Refusal, Unavailable
from ocomb.hive.layout import Layout, all_hives, named_hive
from ocomb.wire import ERROR_PREFIX, HINT_MARK, INTERFACES, OBJECT, PREFIX, pack

_NOBODY_THERE = ("org.freedesktop.DBus.Error.NameHasNoOwner", "org.freedesktop.DBus.Error.ServiceUnknown")


class Asleep(Unavailable):
    """The daemon is not running."""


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
        interface, types = _declared(method)
        body = tuple(pack(value, kind, _variant) for value, kind in zip(arguments, types, strict=True))
        call = new_method_call(
            DBusAddress(OBJECT, self.layout.bus_name, interface), method, "".join(types), body
        )
        call.header.flags |= MessageFlag.no_auto_start
        try:
            self._connection = self._connection or open_dbus_connection(self.layout.bus_address(), True, 25)
        except (FileNotFoundError, ConnectionError):
            raise Asleep(f"hive {self.layout.name} is asleep", "ocomb awake start") from None
        try:
            reply = self._connection.send_and_get_reply(call)
        except ConnectionError:
            raise self._lost() from None
        if reply.header.message_type == MessageType.error:
            raise self._refusal(reply.header.fields[HeaderFields.error_name], reply.body[0])
        return _unpack(reply.body[0]) if reply.body else None

    @contextmanager
    def stream(self, method: str, *arguments: Any) -> Iterator[BinaryIO]:
        """Call a method that answers with a stream."""
        with self.call(method, *arguments).to_file("rb") as answer:
            try:
                yield answer
            except ConnectionResetError:
                raise self._lost() from None

    def _refusal(self, name: str, text: str) -> Refusal:
        if name in _NOBODY_THERE:
            return Asleep(f"hive {self.layout.name} is asleep", "ocomb awake start")
        if name == "org.freedesktop.DBus.Error.NoReply":
            return self._lost()
        if not name.startswith(ERROR_PREFIX):
            return Unavailable(text, "after an upgrade, run `ocomb awake restart`")
        message, mark, hint = text.rpartition(HINT_MARK)
        kind: type[Refusal] = getattr(errors, name.removeprefix(ERROR_PREFIX), Refusal)
        return kind(message, hint) if mark else kind(text)

    def _lost(self) -> Refusal:
        return Unavailable(
            f"hive {self.layout.name} broke off its answer", "`ocomb log last` says what was done"
        )


def on_hive(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the option --hive, and the chosen `Hive` as its first argument."""

    @functools.wraps(command)
    def with_hive(*arguments: Any, hive: str | None, **options: Any) -> Any:
        return command(Hive(chosen_hive(hive)), *arguments, **options)

    return click.option("--hive", metavar="NAME", help="The hive (project) to act on.")(with_hive)


def chosen_hive(name: str | None) -> Layout:
    if name := name or os.environ.get("OCOMB_HIVE"):
        return named_hive(name)
    hives = all_hives()
    if not hives:
        raise NotFound("there is no hive yet", "in your project, run `ocomb hive init NAME --honey .`")
    if len(hives) == 1:
        return hives[0]
    here = Path.cwd()
    holding = {hive: honey for hive in hives if (honey := honey_of(hive)) and here.is_relative_to(honey)}
    nearest = [hive for hive, honey in holding.items() if honey == max(holding.values())]
    if len(nearest) != 1:
        names = ", ".join(hive.name for hive in nearest or hives)
        raise BadInput(f"which hive? There are {names}", "add --hive NAME, or set OCOMB_HIVE")
    return nearest[0]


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
