"""The D-Bus description of the queen's API: the answer to Introspect, and the files in dbus/."""

import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from ocomb.queen import api
from ocomb.queen.events import Event
from ocomb.wire import INTERFACES, PREFIX

DOCTYPE = (
    '<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"\n'
    ' "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">'
)
_BASIC = {NoneType: "", bool: "b", int: "x", float: "d", str: "s", bytes: "ay", Any: "v"}
_STANDARD = """\
  <interface name="org.freedesktop.DBus.Peer"><method name="Ping"/></interface>
  <interface name="org.freedesktop.DBus.Introspectable">
    <method name="Introspect"><arg type="s" direction="out"/></method>
  </interface>
  <interface name="org.freedesktop.DBus.Properties">
    <method name="Get"><arg type="s"/><arg type="s"/><arg type="v" direction="out"/></method>
    <method name="GetAll"><arg type="s"/><arg type="a{sv}" direction="out"/></method>
    <signal name="PropertiesChanged"><arg type="s"/><arg type="a{sv}"/><arg type="as"/></signal>
  </interface>"""


def signature(kind: Any) -> str:
    if kind in (api.Descriptor, api.Stream):
        return "h"
    origin = get_origin(kind)
    if origin is Literal:
        return "s"
    if origin in (list, tuple):
        return "a" + signature(get_args(kind)[0])
    if origin is dict:
        return f"a{{s{signature(get_args(kind)[1])}}}"
    return "a{sv}" if _is_record(kind) else _BASIC[kind]


@cache
def signal_fields(event: type[Event]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(event)}


def introspection() -> str:
    lines = [line for interface in INTERFACES for line in _interface(interface)]
    return "\n".join([DOCTYPE, "<node>", *lines, _STANDARD, "</node>", ""])


def document(interface: str) -> str:
    return "\n".join([DOCTYPE, "<node>", *_interface(interface), "</node>", ""])


def _interface(interface: str) -> Iterator[str]:
    yield f'  <interface name="{PREFIX}{interface}">'
    for name, member in sorted(api.OPERATIONS.items()):
        if member.interface == interface:
            yield from _comment(name, member.function, member.parameters | {"result": member.returns})
            yield f'    <method name="{name}">'
            for parameter, kind in member.parameters.items():
                yield f'      <arg name="{parameter}" type="{signature(kind)}" direction="in"/>'
            if member.returns is not NoneType:
                yield f'      <arg name="result" type="{signature(member.returns)}" direction="out"/>'
            yield "    </method>"
    for event in Event.__subclasses__():
        if event.interface == interface:
            yield from _comment(event.__name__, event, {})
            yield f'    <signal name="{event.__name__}">'
            for field, kind in signal_fields(event).items():
                yield f'      <arg name="{field}" type="{signature(kind)}"/>'
            yield "    </signal>"
    for name, member in sorted(api.PROPERTIES.items()):
        if member.interface == interface:
            yield from _comment(name, member.function, {})
            yield f'    <property name="{name}" type="{signature(member.returns)}" access="read"/>'
    yield "  </interface>"


def _comment(name: str, documented: Any, arguments: dict[str, Any]) -> Iterator[str]:
    paragraphs = (inspect.getdoc(documented) or "").split("\n\n")
    for argument, kind in arguments.items():
        record = get_args(kind)[0] if get_origin(kind) in (list, tuple) else kind
        if _is_record(record):
            hints = get_type_hints(record)
            keys = (f"{key} ({_field_signature(hints[key])})" for key in record.__struct_fields__)
            paragraphs.append(f"Keys of `{argument}`: {', '.join(keys)}.")
    yield f"    <!-- {name}:"
    for paragraph in paragraphs:
        # XML forbids two hyphens in a comment.
        text = paragraph.replace("--", "\N{NON-BREAKING HYPHEN}" * 2)
        yield textwrap.fill(text, 110, initial_indent=" " * 9, subsequent_indent=" " * 9)
    yield "    -->"


def _field_signature(kind: Any) -> str:
    if NoneType in get_args(kind):
        return f"{signature(get_args(kind)[0])}, optional"
    return signature(kind)


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)
