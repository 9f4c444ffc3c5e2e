"""The service on a real bus, before a queen whose answers and events no hive would give so readily."""

import asyncio
import os
from types import SimpleNamespace
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jeepney import DBusAddress, HeaderFields, MatchRule, message_bus, new_method_call
from jeepney.io.blocking import open_dbus_connection

from ocomb import dbusnext
from ocomb.bus.service import LONGEST_TEXT, Service
from ocomb.queen import api
from ocomb.queen.events import Alert, Events
from ocomb.queen.tasks import Tasks
from ocomb.wire import OBJECT


@pytest.fixture
async def served(monkeypatch):
    async def answer(queen) -> dict[str, Any]:
        return queen.answer

    async def broken(queen) -> api.Stream:
        async def chunks():
            yield b"half"
            raise OSError("the disk went away")

        return chunks()

    api.load()
    monkeypatch.setitem(api.OPERATIONS, "Broken", api.Member("Queen1", broken))
    monkeypatch.setattr(api, "PROPERTIES", {})
    monkeypatch.setitem(api.OPERATIONS, "Answer", api.Member("Queen1", answer))
    queen = SimpleNamespace(tasks=Tasks(), events=Events(), as_refusal=lambda error: error)
    bus = await dbusnext.connect()
    Service(bus, queen)
    with open_dbus_connection() as client:

        def ask(answer):
            queen.answer = answer
            return client.send_and_get_reply(new_method_call(DBusAddress(OBJECT, bus.unique_name), "Answer"))

        yield SimpleNamespace(queen=queen, ask=ask, name=bus.unique_name)
    assert bus.connected
    dbusnext.close(bus)


async def test_an_answer_too_large_for_the_bus_is_a_named_error(served):
    reply = await asyncio.to_thread(served.ask, {"text": "x" * (65 << 20)})
    assert reply.header.fields[HeaderFields.error_name] == "org.opencomb.Error.Unavailable"
    assert (await asyncio.to_thread(served.ask, {"text": "x"})).body == ({"text": ("s", "x")},)


async def test_a_burst_arrives_whole_beside_a_client_that_never_reads(served):
    with open_dbus_connection() as deaf, open_dbus_connection() as listener:
        for client in (deaf, listener):
            client.send_and_get_reply(message_bus.AddMatch(MatchRule(type="signal", sender=served.name)))
        for number in range(10_000):
            served.queen.events.emit(Alert("note", str(number), os.fsdecode(b"\0\xff"), ""))
        served.queen.events.emit(Alert("note", "long", "x" * (65 << 20), ""))
        heard = await asyncio.to_thread(lambda: [listener.receive(timeout=60).body for _ in range(10_001)])
    assert heard[:-1] == [("note", str(number), r"\x00\xff", "") for number in range(10_000)]
    assert len(heard[-1][2]) == LONGEST_TEXT


async def test_a_cut_stream_cannot_pass_for_whole(served):
    def read():
        with open_dbus_connection(enable_fds=True) as client:
            reply = client.send_and_get_reply(new_method_call(DBusAddress(OBJECT, served.name), "Broken"))
        with reply.body[0].to_file("rb") as stream:
            return stream.read()

    with pytest.raises(ConnectionResetError):
        await asyncio.to_thread(read)


TEXTS = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud800\udcff\ufdd0\U0010ffff"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=10,
)


async def test_any_record_is_sent_however_deep(served):
    @settings(derandomize=True, database=None, deadline=None, max_examples=60)
    @given(VALUES, st.lists(st.booleans(), max_size=5), st.sampled_from([1, 40]))
    def sends(value, wrappings, times):
        for in_list in wrappings * times:
            value = [value] if in_list else {"key": value}
        reply = served.ask({"value": value})
        assert reply.header.fields[HeaderFields.signature] == "a{sv}", reply.body

    await asyncio.to_thread(sends)
