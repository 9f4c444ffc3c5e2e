"""Every command that only looks, and the method behind it, on a small hive and on one with a long past."""

import asyncio
import statistics
import time

from msgspec import convert
from msgspec.structs import asdict, replace

from ocomb.cli.client import Hive as Client
from ocomb.hive.layout import Layout
from ocomb.queen.queen import Queen
from ocomb.queen.receipts import Receipt

BEES, CYCLES, ENTRIES_A_CYCLE = 100, 100_000, 10
COMMANDS = [
    *("awake status", "bee list", "bee show bee-0", "bee memory bee-0", "bee memory bee-0 --search absent"),
    *("inbox", "log", "log last", "log --bee bee-0", "why file", "diff last", "cell list", "swarmlet list"),
    *("queen status", "queen missions", "queen missions --all", "queen capabilities bee-0", "waggle status"),
    *("guard status", "guard digest", "guard rules list", "guard check bee-0 shell:ls", "hive list"),
    *("propolis status", "propolis audit", "propolis taint", "propolis quarantine", "propolis vault list"),
    *("propolis verify", "run -- true", "bee ask bee-0 true", "bee edit bee-0 --model m", "awake restart"),
]
# What the dashboard's pages and the TUI's tabs ask for.
METHODS = [
    *(("Status",), ("Inbox",), ("Bees",), ("Plans",), ("Cycles", 100, "", ""), ("Missions", True)),
    *(("CellList",), ("Settings",), ("Spending", 30), ("RefusedHosts", 30), ("Digest", 1), ("Protection",)),
]


async def grow(hive, bees, cycles):
    """Real signed entries and rows, spread over a year, without flying each cycle."""
    for number in range(bees):
        hive.ocomb("bee", "add", f"bee-{number}", "--bright", "command", "--command", "sh")
    hive.ask("bee-0", "echo 1 > file")
    hive.ocomb("awake", "stop")
    queen = Queen(Layout(hive.root), None)
    queen.vault.unlock()
    model = queen.audit.at(queen.history.find("last").entries[-1]).fields
    for number in range(cycles):
        cycle, bee = queen.history.new_id(), f"bee-{number % bees}"
        moment = time.time() - (cycles - number) * 365 * 86400 / CYCLES
        receipt = replace(convert(model, Receipt), id=cycle, bee=bee, started=moment, ended=moment + 9)
        for _ in range(ENTRIES_A_CYCLE - 1):
            queen.audit.append("call", cycle, tool="shell", subject="make test", decision="allow")
        queen.history.begin(receipt, "make the tests pass")
        queen.history.end(receipt, queen.audit.append("receipt", cycle, **asdict(receipt)).offset)
        queen.db.execute(
            "INSERT INTO messages (mind, cycle, time, text) VALUES (?, ?, ?, ?)",
            (bee, cycle, moment, "word " * 99),
        )
    await queen.close()
    hive.ask("bee-0", "echo 2 > file")


def compare(stack, new_hive):
    hives = new_hive(stack), new_hive(stack)
    asyncio.run(grow(hives[0], 3, 10))
    asyncio.run(grow(hives[1], BEES, CYCLES))
    clients = {hive: Client(Layout(hive.root)) for hive in hives}
    jobs = {" ".join(map(str, call)): lambda hive, call=call: clients[hive].call(*call) for call in METHODS}
    jobs |= {f"ocomb {words}": lambda hive, words=words: hive.ocomb(*words.split()) for words in COMMANDS}
    print(f"{'ms':44}{'small':>8}{'large':>8}")
    for name, job in jobs.items():
        samples = [[duration(job, hive) for hive in hives] for _ in range(5)]
        small, big = map(statistics.median, zip(*samples, strict=True))
        print(f"{name:44}{small:8.1f}{big:8.1f}", flush=True)


def duration(job, hive):
    start = time.perf_counter()
    job(hive)
    return (time.perf_counter() - start) * 1000
