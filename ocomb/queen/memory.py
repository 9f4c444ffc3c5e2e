"""Keep each bee's recollection, signed. What it did in public is kept apart."""

from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ocomb import horizon
from ocomb.brights.bright import Briefing, Outcome
from ocomb.errors import BrokenSeal, Refusal
from ocomb.horizon import Recollection
from ocomb.queen import asides
from ocomb.queen.flight import Flight
from ocomb.queen.transcripts import Mind, Transcripts

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

SUMMARIES_A_CYCLE = 8
_PURPOSE = "memory"
_TABLES = """
CREATE TABLE IF NOT EXISTS recollections (mind TEXT PRIMARY KEY, body BLOB, signature BLOB);
CREATE TABLE IF NOT EXISTS notices (bee TEXT, text TEXT);
"""


class Memory:
    def __init__(self, queen: "Queen") -> None:
        self._queen = queen
        self._db = queen.db
        self._db.executescript(_TABLES)
        self.transcripts = Transcripts(queen.db, queen.layout.concordances, queen.tasks)

    def recall(self, mind: Mind) -> Recollection:
        """An altered recollection goes to quarantine, and its bee stays home."""
        query = "SELECT CAST(body AS BLOB), CAST(signature AS BLOB) FROM recollections WHERE mind = ?"
        if not (row := self._db.execute(query, (str(mind),)).fetchone()):
            return Recollection()
        if not self._queen.vault.public_key.verify(_PURPOSE, _signed(mind, row[0]), row[1]):
            self._queen.seals.quarantine.keep(f"memory/{mind}", "was changed since it was sealed", row[0])
            raise BrokenSeal(
                f"the memory of {mind.bee} was changed since it was sealed",
                f"ocomb bee memory {mind.bee} --forget-all",
            )
        return msgspec.json.decode(row[0], type=Recollection)

    def keep(self, mind: Mind, past: Recollection) -> None:
        body = msgspec.json.encode(past)
        signature = self._queen.vault.sign(_PURPOSE, _signed(mind, body))
        self._db.execute(
            "INSERT OR REPLACE INTO recollections VALUES (?, ?, ?)", (str(mind), body, signature)
        )

    def brief(self, flight: Flight, briefing: Briefing) -> Briefing:
        """The bright sends `history` only if it cannot resume `session`."""
        past = self.recall(_mind(flight))
        flight.notices = dict(
            self._db.execute("SELECT rowid, text FROM notices WHERE bee = ?", (flight.order.bee,))
        )
        # A program would take our remarks for its input.
        remarks = (
            (*flight.notices.values(), flight.order.resumption) if flight.contract.bright != "command" else ()
        )
        return replace(
            briefing,
            instructions="\n\n".join(filter(None, (briefing.instructions, *past.pins))),
            history=str(horizon.zones(past, flight.settings.horizon)),
            session=past.session if past.bright == flight.contract.bright else "",
            prompt="\n\n".join(filter(None, (*remarks, briefing.prompt))),
        )

    async def remember(self, flight: Flight, outcome: Outcome) -> None:
        mind, contract, mask = _mind(flight), flight.contract, self._queen.vault.mask
        turns = (contract.instigators[-1], flight.order.prompt), (contract.bee, outcome.answer)
        past, said = self.recall(mind), [f"{speaker}: {mask(text)}" for speaker, text in turns if text]
        if flight.order.resumption and said[0] in past.messages[-2:]:
            del said[0]
        self.transcripts.add(mind, flight.id, said)
        past = horizon.with_messages(past, said, flight.settings.horizon)
        self.keep(mind, replace(past, bright=contract.bright, session=outcome.session))
        if not flight.receipt.error:
            self._db.executemany("DELETE FROM notices WHERE rowid = ?", [(key,) for key in flight.notices])
            await self._compact(flight, mind)

    def tell(self, bee: str, notice: str) -> None:
        """Put words of the keeper's before the bee's next prompt."""
        self._db.execute("INSERT INTO notices VALUES (?, ?)", (bee, self._queen.vault.mask(notice)))

    def forget(self, mind: Mind, words: str = "") -> int:
        """Forget what has `words`, or with none everything. Returns how many messages went."""
        self.keep(mind, horizon.without(self.recall(mind), words) if words else Recollection())
        if not words:
            self._db.execute("DELETE FROM notices WHERE bee = ?", (mind.bee,))
        return self.transcripts.forget(mind, words)

    async def _compact(self, flight: Flight, mind: Mind) -> None:
        settings = flight.settings.horizon
        summariser = settings.summariser or (mind.bee if flight.contract.bright != "command" else "")
        for _ in range(SUMMARIES_A_CYCLE if summariser else 0):
            if not (request := horizon.wanted_summary(past := self.recall(mind), settings)):
                return
            try:
                summary = await asides.consult(self._queen, flight, summariser, request.prompt)
            except (Refusal, OSError) as failure:
                flight.progress("note", f"its memory is kept whole, for a summary failed: {failure}")
                return
            self.keep(
                mind, absorbed := horizon.absorb(self.recall(mind), request, self._queen.vault.mask(summary))
            )
            if absorbed == past:
                return


def _mind(flight: Flight) -> Mind:
    return Mind(flight.contract.bee, flight.contract.public)


def _signed(mind: Mind, body: bytes) -> bytes:
    return f"{mind}\0".encode() + body
