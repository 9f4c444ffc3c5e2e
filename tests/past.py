"""Give a hive the past that many real cycles would have left, without flying each one."""

import asyncio
import os
import random
import time
from datetime import UTC, date, datetime
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from ocomb.cli.client import Hive as Client
from ocomb.gateway import Tokens
from ocomb.hive.layout import Layout
from ocomb.propolis import entries
from ocomb.propolis.signatures import digest
from ocomb.queen.binder import rebind
from ocomb.queen.budgets import Budgets, priced
from ocomb.queen.order import Mission
from ocomb.queen.queen import Queen
from ocomb.queen.queue import Ticket
from ocomb.queen.receipts import Receipt
from ocomb.queen.warden import KEPT_DAYS

DAY = 86400
BUSIEST = "bee-0"
_ENDINGS = [("done", "landed")] * 6 + [("done", "none"), ("idle", "none"), ("failed", "none")]
_ENDINGS += [("held", "rejected")]
_WORDS = __doc__.split() + [
    f"{stem}_{number}" for stem in ("test", "src/part", "fix") for number in range(99)
]


def populate(hive, bees):
    """BUSIEST runs each message as a script. The others have a model, which is never called."""
    client = Client(Layout(hive.root))
    hive.use_model(SimpleNamespace(url="http://127.0.0.1:9"))
    hive.add_shell_bee(BUSIEST)
    for number in range(1, bees):
        schedule = {"schedule": "0 0 29 2 *", "mission": "Tidy up."}
        client.call("BeeAdd", f"bee-{number}", {"bright": "openai", "model": "m", **schedule})
    for _ in range(1 + bees // 5):
        hive.sh("echo waiting > .envrc", check=False)
    hive.ask(BUSIEST, "echo 1 > file")


def age(hive, cycles, days, ending=0):
    """Spread cycles over `days`, up to `ending` days ago. Each has ten entries, and a fifth are BUSIEST's."""

    async def grow():
        queen = Queen(Layout(hive.root), None)
        queen.vault.unlock()
        queen.db.flush = lambda: None
        queen.db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -500000; BEGIN")
        with open(queen.audit.path, "ab") as log:
            chronicler = _Chronicler(queen, log)
            for ago in range(cycles, 0, -1):
                chronicler.add_cycle(time.time() - (ending + days * ago / cycles) * DAY)
        queen.db.commit()
        rebind(queen.db, queen.layout.concordances / BUSIEST, BUSIEST)
        queen.audit.append("asleep")  # The anchor catches up.
        for _ in range(cycles // 500):
            queen.seals.quarantine.keep("bees/bee-1.md", "was changed since it was sealed", os.urandom(99))
        await queen.close()
        queen.db.close()

    hive.ocomb("awake", "stop")
    asyncio.run(grow())
    hive.ask(BUSIEST, "date +%N > file")


class _Chronicler:
    """Writes variations on the hive's last landing."""

    def __init__(self, queen, log):
        self.queen, self.log, self.random = queen, log, random.Random(0)
        self.head = queen.audit.tail(1)[0].head
        landed = queen.history.find("last", landed=True)
        self.model = msgspec.convert(queen.audit.at(landed.entries[0]).fields, Receipt)
        shelf = queen.layout.harvests / landed.id
        self.shelf = {file.name: file.read_bytes() for file in shelf.iterdir() if file.is_file()}
        self.bees = [bee for bee in queen.settings.bee_names() if bee != "keeper"]

    def add_cycle(self, moment):
        queen, pick, one_in = self.queen, self.random.choice, lambda n: not self.random.randrange(n)
        self.id, self.time = queen.history.new_id(), datetime.fromtimestamp(moment, UTC).isoformat()
        bee, (status, harvest) = BUSIEST if one_in(5) else pick(self.bees), pick(_ENDINGS)
        asked, answer = (" ".join(self.random.choices(_WORDS, k=words)) for words in (20, 80))
        usage = priced(Tokens(9000, 900, 90_000, 900), 0.003)
        story = {"id": self.id, "bee": bee, "status": status, "harvest": harvest, "usage": usage}
        receipt = replace(self.model, **story, started=moment, ended=moment + 9)

        source = "message" if one_in(10) else "schedule"
        mission = Mission(id=self.id, bee=bee, prompt=asked, source=source, created=moment)
        queen.missions.queue.save(Ticket(mission, "ended", self.id, tokens=usage.tokens))
        Budgets(queen.db, lambda: date.fromtimestamp(moment)).record(bee, usage)
        self.sign("mission", {"bee": bee, "source": source})
        self.sign("contract", {"contract": receipt.contract})
        for _ in range(7):
            self.sign("call", {"tool": "Bash", "subject": "make test", "decision": "allow", "hash": "0" * 64})
        row = (self.id, bee, asked[:200], moment, moment + 9, status, harvest, 3, answer)
        columns = "id, bee, summary, started, ended, status, harvest, file_count, answer, entries"
        self.insert(f"cycles ({columns})", *row, f"[{self.sign('receipt', receipt)}]")
        for text in (f"keeper: {asked}", f"{bee}: {answer}"):
            self.insert("messages (mind, cycle, time, text)", bee, self.id, moment, text)

        is_kept = moment > time.time() - (KEPT_DAYS - 1) * DAY
        if harvest == "landed":
            for _ in range(3):
                self.insert("writes", f"src/{self.random.randrange(50_000)}.py".encode(), self.id, "0" * 64)
        if harvest == "landed" and is_kept:
            (shelf := queen.layout.harvests / self.id).mkdir()
            for name, content in self.shelf.items():
                (shelf / name).write_bytes(content)
            os.utime(shelf, (moment, moment))
        host = f"host-{self.random.randrange(300)}.example:443"
        for what in (host, f"Bash {pick(_WORDS)}") if is_kept else ():
            self.insert("incidents", moment, self.id, bee, "refused", what, "no badge allows it")
        if one_in(50):
            self.insert("hosts", bee, host, False)

    def insert(self, table, *row):
        self.queen.db.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def sign(self, kind, fields):
        """Returns the entry's offset."""
        head, hive = self.head, self.queen.layout.name
        entry = entries.Body(1, hive, head.number + 1, head.hash, self.time, kind, self.id, fields)
        body = msgspec.json.encode(entry)
        self.log.write(line := entries.line_of(body, self.queen.vault.sign(entries.PURPOSE, body)))
        self.head = type(head)(head.number + 1, digest(line), head.end + len(line))
        return head.end
