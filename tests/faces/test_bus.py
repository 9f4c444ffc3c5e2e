"""The bus, with busctl and gdbus as its clients."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hives import until
from jeepney import DBusAddress, new_method_call
from jeepney.io.blocking import open_dbus_connection

from ocomb.bus.streams import MOST_FOR_A_CLIENT
from ocomb.cli.client import Hive as Client
from ocomb.errors import NeedsPassphrase, Unavailable
from ocomb.hive.layout import Layout
from ocomb.wire import INTERFACES, OBJECT, PREFIX

CHECKOUT = Path(__file__).parents[2]


def bus_name(hive):
    return Layout(hive.root).bus_name


def gdbus(hive, verb, *arguments):
    argv = ["gdbus", verb, "--session", "--dest", bus_name(hive), "--object-path", OBJECT]
    return subprocess.run([*argv, *arguments], capture_output=True, text=True)


def busctl(hive, interface, *arguments):
    """Returns the answer, or the error's text."""
    argv = ["busctl", "--user", "--json=short", "call", bus_name(hive), OBJECT, PREFIX + interface]
    done = subprocess.run([*argv, *arguments], capture_output=True, text=True)
    return done.stderr or (done.stdout and json.loads(done.stdout)["data"][0])


def test_the_live_object_is_the_documented_one(shared_hive):
    live = gdbus(shared_hive, "introspect", "--xml").stdout
    for interface in INTERFACES:
        documented = (CHECKOUT / f"dbus/{PREFIX}{interface}.xml").read_text()
        assert documented.split("<node>")[1].split("</node>")[0] in live, "run tests/regenerate"


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["Bee", "nobody"], "org.opencomb.Error.NotFound"),
        (["Ask", "keeper", "hello", "{'auth': <'nobody'>}"], "org.opencomb.Error.BadInput"),
        (["Ask", "keeper", "hello", "{'colour': <1>}"], "org.opencomb.Error.BadInput"),
        (
            ["Ask", "keeper", "hello", "{'path': <(objectpath '/', {1: <2.0>})>}"],
            "org.opencomb.Error.BadInput",
        ),
        (["Bee", "mia", "5"], "org.freedesktop.DBus.Error.InvalidArgs"),
        (["Dance"], "org.freedesktop.DBus.Error.UnknownMethod"),
    ],
)
def test_errors_are_named_and_have_no_traceback(shared_hive, arguments, name):
    error = gdbus(shared_hive, "call", "--method", f"{PREFIX}Queen1.{arguments[0]}", *arguments[1:]).stderr
    assert (name in error, "Traceback" in error) == (True, False), error


def test_no_method_has_a_fault_on_absurd_arguments(hive):
    absurd = {
        "s": "../\N{HONEYBEE}%s'",
        "x": -(2**63),
        "b": False,
        "ay": b"\xff\0/..",
        "as": [""],
        "aay": [b"\0"],
    }
    empty = {"s": "", "x": 2**63 - 1, "b": True, "ay": b"", "as": [], "aay": []}
    xml, faults = gdbus(hive, "introspect", "--xml").stdout, []
    with open_dbus_connection(enable_fds=True) as bus, open(os.devnull) as nothing:
        for method, body in re.findall(r'<method name="(\w+)">\n(.*?)</method>', xml, re.S):
            types = re.findall(r'type="([^"]+)" direction="in"', body)
            for values in (absurd, empty) if types and method != "Prove" else ():
                arguments = tuple((values | {"h": nothing, "a{sv}": {}})[kind] for kind in types)
                call = new_method_call(DBusAddress(OBJECT, bus_name(hive)), method, "".join(types), arguments)
                reply = bus.send_and_get_reply(call, timeout=60)
                if "has a fault" in str(reply.body) or "DBus.Error" in str(reply.header.fields):
                    faults.append((method, arguments, reply.body))
                if reply.body and hasattr(reply.body[0], "close"):
                    reply.body[0].close()
    assert "BeeAdd" in xml and faults == []


def test_the_manual_starts_a_sleeping_hive_and_works_as_printed(shared_hive):
    shared_hive.ocomb("awake", "stop")
    page = (CHECKOUT / "docs/dbus.md").read_text().replace("org.opencomb.Hive.my_hive", bus_name(shared_hive))
    said = ""
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page, re.S | re.M):
        argv = ["bash", "-eo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run([*argv, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        said += done.stdout
    for words in ('"state" s "awake"', '"intact" b true', "'status': <'done'>", "good morning"):
        assert words in said
    assert shared_hive.json("propolis", "vault", "list") == ["forge"]
    for name in re.findall(
        r'<(?:signal|property) name="(\w+)"', gdbus(shared_hive, "introspect", "-x").stdout
    ):
        assert f"{name}`" in page


def hears_a_pause(hive, heard):
    """gdbus says nothing when it has subscribed."""
    hive.ocomb("queen", "pause")
    hive.ocomb("queen", "resume")
    return "'Paused': <true>" in heard.read_text()


def test_signals_and_properties_announce_changes(shared_hive, tmp_path):
    heard = tmp_path / "heard"
    argv = ["gdbus", "monitor", "--session", "--dest", bus_name(shared_hive)]
    with heard.open("w") as file, subprocess.Popen(argv, stdout=file) as monitor:
        try:
            until(lambda: hears_a_pause(shared_hive, heard))
            shared_hive.ask("mia", "echo 'export B=1' > .envrc")
            cycle = shared_hive.receipt()["id"]
            shared_hive.ocomb("approve", cycle)
            for enforcing in ("false", "true"):
                assert busctl(shared_hive, "Guard1", "Enforce", "b", enforcing) == ""
            until(lambda: "Guard1', {'Enforcing': <true>}" in heard.read_text())
        finally:
            monitor.terminate()
    for words in (
        f"Queen1.CycleStarted ('{cycle}', 'mia')",
        f"Queen1.CycleEnded ('{cycle}', 'mia', 'held')",
        f"Queen1.MissionChanged ('{cycle}', 'mia', 'ended')",
        f"Queen1.InboxChanged ('{cycle}', true)",
        f"Queen1.InboxChanged ('{cycle}', false)",
        "Guard1.Alert (",
        "'Flying': <int64 1>",
        "'Waiting': <int64 2>",
        "'Enforcing': <false>",
    ):
        assert words in heard.read_text()


def test_properties_follow_the_key_and_only_sealed_settings(new_hive, project, tmp_path):
    def get(interface, name):
        method = "org.freedesktop.DBus.Properties.Get"
        return gdbus(hive, "call", "--method", method, PREFIX + interface, name).stdout.strip()

    hive = new_hive(project, "--key-file", tmp_path / "key")
    hive.ocomb("awake", "stop")
    (tmp_path / "key").rename(tmp_path / "away")
    assert (get("Propolis1", "Locked"), get("Guard1", "Enforcing")) == ("(<true>,)", "(<true>,)")
    (tmp_path / "away").rename(tmp_path / "key")
    hive.sh("true")
    assert get("Propolis1", "Locked") == "(<false>,)"
    (hive.root / "hive.toml").write_text(f'honey = "{project}"\n[guard]\nenforce = false\n')
    assert get("Guard1", "Enforcing") == "(<true>,)"
    hive.ocomb("propolis", "seal", "--yes")
    assert get("Guard1", "Enforcing") == "(<false>,)"


def test_what_a_bee_names_reaches_busctl_spelt_out(shared_hive):
    daemon = shared_hive.pid()
    shared_hive.ask("mia", r"""printf 'a\000b'; touch "$(printf 'x\377\357\277\277')" """)
    report = busctl(shared_hive, "Queen1", "Cycle", "s", "last")
    assert report["answer"]["data"] == r"a\x00b"
    assert report["receipt"]["data"]["files"]["data"][0]["path"]["data"] == r"x\xff\uffff"
    assert shared_hive.pid() == daemon


def test_a_queued_mission_is_named_by_a_beginning_of_its_id(shared_hive):
    shared_hive.ocomb("queen", "pause")
    dropped, kept = shared_hive.assign("mia", "false"), shared_hive.assign("mia", "true")
    assert busctl(shared_hive, "Queen1", "Stop", "s", dropped[:5]) == ""
    assert [mission["id"] for mission in shared_hive.json("queen", "missions")] == [kept]
    shared_hive.ocomb("queen", "resume")
    assert busctl(shared_hive, "Queen1", "Wait", "s", kept[:5])["status"]["data"] == "done"


def test_streams_that_nobody_reads_are_bounded_and_freed(shared_hive):
    client, running = Client(Layout(shared_hive.root)), shared_hive.start("true")

    def fill():
        """With silent streams, and with short ones that are written at once."""
        with ExitStack() as unread:
            try:
                for number in range(MOST_FOR_A_CLIENT):
                    unread.enter_context(
                        client.call(*(("Follow", "last") if number % 2 else ("AuditTail", 1)))
                    )
            except Unavailable:
                return False
            with pytest.raises(Unavailable, match="too many streams"):
                client.call("Follow", "last")
            assert shared_hive.json("propolis", "audit")
        return True

    assert fill()
    until(fill)
    running.finish()


def test_sealing_takes_what_was_shown_and_the_passphrase(hive):
    settings = hive.root / "bees/keeper.toml"
    good = settings.read_text() + "# A remark.\n"
    settings.write_text("bright = ")
    assert not busctl(hive, "Propolis1", "Verify")["intact"]["data"]

    def unsealed():
        (edit,) = busctl(hive, "Propolis1", "Unsealed")
        return edit["name"]["data"], edit["digest"]["data"]

    broken = unsealed()
    assert "keeper.toml" in busctl(hive, "Propolis1", "Seal", "ss", *broken)
    settings.write_text(good)
    assert "has changed since" in busctl(hive, "Propolis1", "Seal", "ss", *broken)
    assert busctl(hive, "Propolis1", "Seal", "ss", *unsealed()) == ""
    assert busctl(hive, "Propolis1", "Verify")["intact"]["data"]
    hive.ocomb("queen", "passphrase", input="open sesame\n")
    settings.write_text(good + "# Another.\n")
    with pytest.raises(NeedsPassphrase):
        Client(Layout(hive.root)).call_if_awake("Seal", *unsealed())
