"""Serve the queen's operations, events and properties as one D-Bus object."""

import os
from contextlib import ExitStack
from functools import partial
from typing import Any

from ocomb.bus.contract import introspection, signal_fields, signature
from ocomb.bus.streams import Streams
from ocomb.dbusnext import Message, MessageBus, MessageFlag, MessageType, Variant
from ocomb.errors import Refusal
from ocomb.queen import api, passphrase
from ocomb.queen.events import Event
from ocomb.queen.queen import Queen
from ocomb.wire import ERROR_PREFIX, HINT_MARK, OBJECT, PREFIX, pack

PROPERTIES = "org.freedesktop.DBus.Properties"
INTROSPECTABLE = "org.freedesktop.DBus.Introspectable"
# Signals go to every listener, and error texts may quote their input.
LONGEST_TEXT = 64 << 10


class Service:
    def __init__(self, bus: MessageBus, queen: Queen) -> None:
        api.load()
        self._bus = bus
        self._queen = queen
        self._streams = Streams(queen.tasks)
        self._announced = self._properties()
        bus.add_message_handler(self._receive)
        queen.events.subscribe(self._signal)

    def _receive(self, call: Message) -> bool:
        if call.message_type != MessageType.METHOD_CALL or call.interface == "org.freedesktop.DBus.Peer":
            return False
        self._queen.tasks.start(self._answer(call))
        return True

    async def _answer(self, call: Message) -> None:
        passphrase.caller.set(call.sender)
        with ExitStack() as descriptors:
            for descriptor in call.unix_fds:
                descriptors.callback(os.close, descriptor)
            try:
                await self._send(call, self._describe(call) or await self._operate(call, descriptors))
            except Exception as error:
                refusal = self._queen.as_refusal(error)
                text = refusal.message[:LONGEST_TEXT] + (HINT_MARK + refusal.hint if refusal.hint else "")
                kind = next(kind for kind in type(refusal).__mro__ if kind.__module__ == Refusal.__module__)
                await self._send(call, _error(call, ERROR_PREFIX + kind.__name__, text))
        self._announce_properties()

    async def _send(self, call: Message, reply: Message) -> None:
        if not call.flags & MessageFlag.NO_REPLY_EXPECTED:
            await self._bus.send(reply)

    def _describe(self, call: Message) -> Message | None:
        """Answer the standard interfaces."""
        if (call.interface, call.member) == (INTROSPECTABLE, "Introspect"):
            below = OBJECT.removeprefix(call.path.rstrip("/") + "/").split("/")[0]
            child = f'<node name="{below}"/>' if below else ""
            return _reply(call, "s", introspection() if call.path == OBJECT else f"<node>{child}</node>")
        if call.path != OBJECT:
            return _error(call, "org.freedesktop.DBus.Error.UnknownObject", f"the hive is at {OBJECT}")
        if call.interface != PROPERTIES:
            return None
        values = self._properties().get(call.body[0], {}) if call.signature.startswith("s") else {}
        if (call.member, call.signature) == ("GetAll", "s"):
            return _reply(call, "a{sv}", values)
        if (call.member, call.signature) == ("Get", "ss") and call.body[1] in values:
            return _reply(call, "v", values[call.body[1]])
        name = "PropertyReadOnly" if call.member == "Set" else "UnknownProperty"
        return _error(call, f"org.freedesktop.DBus.Error.{name}", "there is no such property to get or set")

    async def _operate(self, call: Message, descriptors: ExitStack) -> Message:
        member = api.OPERATIONS.get(call.member)
        if not member or call.interface not in (None, PREFIX + member.interface):
            return _error(call, "org.freedesktop.DBus.Error.UnknownMethod", f"no method {call.member}")
        types = [signature(kind) for kind in member.parameters.values()]
        if call.signature != "".join(types):
            text = f"{call.member} takes ({''.join(types)}), not ({call.signature})"
            return _error(call, "org.freedesktop.DBus.Error.InvalidArgs", text)
        pairs = zip(types, call.body, strict=True)
        arguments = [_descriptor(call, value) if kind == "h" else _unpack(value) for kind, value in pairs]
        work = partial(member.function, self._queen, *member.check(arguments))
        if member.returns == api.Stream:
            theirs = descriptors.enter_context(await self._streams.open(call.sender, work))
            return Message.new_method_return(call, "h", [0], [theirs.fileno()])
        return _reply(call, signature(member.returns), api.plain(await work()))

    def _signal(self, event: Event) -> None:
        fields = {name: signature(kind) for name, kind in signal_fields(type(event)).items()}
        body = [pack(_cut(getattr(event, name)), kind, Variant) for name, kind in fields.items()]
        self._emit(PREFIX + event.interface, type(event).__name__, "".join(fields.values()), body)
        self._announce_properties()

    def _properties(self) -> dict[str, dict[str, Any]]:
        values: dict[str, dict[str, Any]] = {}
        for name, member in api.PROPERTIES.items():
            values.setdefault(PREFIX + member.interface, {})[name] = member.function(self._queen)
        return values

    def _announce_properties(self) -> None:
        before, self._announced = self._announced, self._properties()
        for interface, values in self._announced.items():
            if changed := {name: value for name, value in values.items() if value != before[interface][name]}:
                body: list[Any] = [interface, pack(changed, "a{sv}", Variant), []]
                self._emit(PROPERTIES, "PropertiesChanged", "sa{sv}as", body)

    def _emit(self, interface: str, name: str, types: str, body: list[Any]) -> None:
        self._bus.send(Message.new_signal(OBJECT, interface, name, types, body))


def _cut(value: Any) -> Any:
    return value[:LONGEST_TEXT] if isinstance(value, str) else value


def _descriptor(call: Message, index: int) -> int | None:
    return call.unix_fds[index] if index < len(call.unix_fds) else None


def _unpack(value: Any) -> Any:
    if isinstance(value, Variant):
        return _unpack(value.value)
    if isinstance(value, dict):
        return {key: _unpack(item) for key, item in value.items()}
    return [_unpack(item) for item in value] if isinstance(value, list) else value


def _reply(call: Message, types: str, value: Any) -> Message:
    return Message.new_method_return(call, types, [pack(value, types, Variant)] if types else [])


def _error(call: Message, name: str, text: str) -> Message:
    return Message.new_error(call, name, pack(text, "s", Variant))
