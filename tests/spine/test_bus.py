import subprocess
from pathlib import Path

from ocomb.wire import INTERFACES, OBJECT, PREFIX

CHECKOUT = Path(__file__).parents[2]


def gdbus(hive, verb, *arguments):
    argv = ["gdbus", verb, "--session", "--dest", f"org.opencomb.Hive.{hive.name}", "--object-path", OBJECT]
    return subprocess.run([*argv, *arguments], capture_output=True, text=True)


def test_the_live_object_is_the_documented_one(hive):
    hive.ocomb("awake", "start")
    live = gdbus(hive, "introspect", "--xml").stdout
    for interface in INTERFACES:
        documented = (CHECKOUT / f"dbus/{PREFIX}{interface}.xml").read_text()
        assert documented.split("<node>")[1].split("</node>")[0] in live, "run tests/regenerate"


def test_errors_are_named_and_have_no_traceback(hive):
    hive.ocomb("awake", "start")
    for arguments, name in [
        (["Bee", "nobody"], "org.opencomb.Error.NotFound"),
        (["Ask", "keeper", "hello", "{'auth': <'nobody'>}"], "org.opencomb.Error.BadInput"),
        (["Ask", "keeper", "hello", "{'colour': <1>}"], "org.opencomb.Error.BadInput"),
        (["Dance"], "org.freedesktop.DBus.Error.UnknownMethod"),
    ]:
        error = gdbus(hive, "call", "--method", f"{PREFIX}Queen1.{arguments[0]}", *arguments[1:]).stderr
        assert (name in error, "Traceback" in error) == (True, False), error
