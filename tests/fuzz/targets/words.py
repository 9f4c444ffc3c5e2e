"""Text that a bee chooses: hosts, shell commands, and whatever is shown or sent on the bus."""

import json
import re
import socket
import subprocess
import unicodedata
from contextlib import suppress

from dbus_next import Variant
from fuzz.target import target

import ocomb.dbusnext  # noqa: F401
from ocomb import wire
from ocomb.errors import BadInput
from ocomb.guard.shell import Script
from ocomb.hive import hosts
from ocomb.text import harmless


def as_address(name):
    """What the C library makes of it, without a look-up."""
    with suppress(OSError, UnicodeError):
        return socket.getaddrinfo(name, None, flags=socket.AI_NUMERICHOST)[0][4][0]


@target(
    *("Example.ORG.:443", "*.bücher.example:80/public", "*", "localhost:5432", "https://me@example.org/a"),
    *("0x7f.1:80", "010.0.0.1:22", "[::ffff:10.0.0.1]:1", "[64:ff9b::808:808]", "[2001:db8::1]:443"),
)
def host(data):
    text = data.decode(errors="surrogateescape")
    try:
        name, port = hosts.split_authority(text)
    except BadInput:
        pass
    else:
        assert re.fullmatch(r"[a-z0-9_.:-]{1,253}", name)
        assert bool(as_address(name)) == bool(hosts.address_of(name)), "an address would pass for a name"
        assert not (hosts.is_inward(name) and hosts.allows(["*"], name, 80))
        text = hosts.authority(name, port)
        assert hosts.split_authority(text) == (name, port)
    try:
        pattern = hosts.check_pattern(text)
    except BadInput:
        return
    assert hosts.check_pattern(pattern) == pattern
    assert hosts.intersect([pattern], [pattern]) == (pattern,)


# A bash that can run nothing and write nowhere, and says what it was asked to run.
DRY_BASH = r"""
command_not_found_handle() { local IFS=$'\1'; printf '%s\0' "$*" >&9; }
exec 9>&1 >/dev/null; PATH=/nowhere; readonly FUNCNEST=3; set +B -fr
enable -n $(compgen -b -X printf)
"""
ENDLESS = re.compile(r"while|until|select|coproc|for\s*\(|/dev|[\0\1]")
EXPANDED = re.compile(r"[$`~\r\v\f]|[<>]\(")


@target(
    "a 'b c' | \"d\"\\e && f=1 g >&2 h; (i) || { j; } # k\nl",
    "a \"$(b `c`)\" ${d:-$(e)} <(f) $((1 + $(g))) $'\\x68'",
    "a <<E; b <<-'F'\n$(c)\nE\n\t$(d)\n\tF\ne <<< $(f) \\\n g",
    "if a; then b; else c; fi; for d in e; do time f; done; case g in g) h ;; esac; ! [[ $(i) ]]",
    "CC=a; $CC b; c() { d; }; c; e=(f $(g)); $(which h) i",
    "env -i A=b sudo -u c timeout 5 sh -ec 'cd d; git -C e push <f' | xargs -n1 tee g; find -exec h {} +",
    *("$(which a) b", "a && B=c; $B d", "A=b & $A c", "a -9>&2", "a 9876543210>&2", "a 'b'\\ c d\\ e"),
)
def shell(data):
    text = data.decode(errors="replace")
    script = Script(text)
    assert all(script.commands)
    if not script.doubt and len(text) < 500 and not ENDLESS.search(text.replace("\\\n", "")):
        argv = ["/bin/bash", "--norc", "-c", DRY_BASH + text]
        ran = subprocess.run(argv, env={}, cwd="/", input=b"", capture_output=True).stdout
        for words in (command.split("\1") for command in ran.decode(errors="replace").split("\0")):
            known = 1 if EXPANDED.search(text) else None
            if re.fullmatch(r"\w+", words[0], re.ASCII):
                assert words[:known] in (seen[:known] for seen in script.commands), f"bash runs {words}"


@target(b"caf\xc3\xa9 \xff\x1b[2J\n\t\\", "a\u202e\u200b\x85\U000e0041")
def shown(data):
    for untrusted in (data, data.decode("utf-16-le", "surrogatepass") if len(data) % 2 == 0 else ""):
        text = harmless(untrusted)
        assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, text))
        assert not {"RLO", "LRO", "RLE", "LRE", "RLI", "LRI"} & set(map(unicodedata.bidirectional, text))
        assert harmless(text) == text == harmless(harmless(untrusted, lines=True))


def check_sendable(value, depth=0):
    """By the D-Bus specification, and by sd-bus, which also refuses noncharacters."""
    assert depth <= 64
    if isinstance(value, Variant):
        check_sendable(value.value, depth + 1)
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            check_sendable(item, depth + 1 + isinstance(value, dict))
    elif isinstance(value, str):
        assert b"\0" not in value.encode()
        assert not any(code & 0xFFFE == 0xFFFE or 0xFDD0 <= code <= 0xFDEF for code in map(ord, value))


@target(
    json.dumps({"a\0": [1, -(2**63), 2**63, 0.5, None, True], "b": ["\ud83d", "\uffff"], "c": [{"d": {}}]}),
    '[{"a":' * 20 + "[]" + "}]" * 20,
)
def record(data):
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return
    check_sendable(wire.pack({"fields": value}, "a{sv}", Variant))  # Variant checks each value's type.
