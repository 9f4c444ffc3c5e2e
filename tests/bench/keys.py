"""What seals and the audit log cost, each beside a plain operation.

Usage: tests/rig/session python tests/bench/keys.py [ENTRIES]
"""

import sys
import tempfile
import time
import timeit
from pathlib import Path

from ocomb.hive.layout import Layout
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.keysources import KeyFile
from ocomb.propolis.seals import Seals
from ocomb.propolis.vault import Vault


def best(action, number=200):
    return min(timeit.repeat(action, number=number, repeat=7)) / number


def report(what, seconds, beside, base):
    print(f"{what}: {seconds * 1000:.3f} ms, {seconds / base:.2f} times {beside}")


def main(folder, history):
    layout = Layout(folder / "bench")
    vault = Vault.create(layout, KeyFile(f"{folder}/key"))
    vault.set("key", "a secret value")
    seals, audit = Seals(layout, vault), AuditLog(layout, vault)
    seals.write(layout.settings, b"# a line\n" * 100)

    def append():
        return audit.append("tool", "0123abcd", tool="Bash", subjects=["make test"], decision="allow")

    def tail():
        return AuditLog(layout, vault).tail(20)

    report(
        "sealed read", best(lambda: seals.read(layout.settings)), "a read", best(layout.settings.read_bytes)
    )
    report(
        "append", short_append := best(append), "a signature", best(lambda: vault.sign("bench", bytes(300)))
    )
    short_tail = best(tail, 20)
    while append().number < history:
        pass
    report(f"append after {history:,}", best(append), "a short log's", short_append)
    report(f"last 20 of {history:,}", best(tail, 20), "a short log's", short_tail)
    started = time.perf_counter()
    assert audit.verify().faults == []
    print(f"verify {history:,}: {time.perf_counter() - started:.1f} s")
    vault.destroy()


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
