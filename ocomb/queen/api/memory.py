"""What a bee remembers."""

from msgspec import Struct
from msgspec.structs import replace

from ocomb import horizon
from ocomb.errors import BadInput
from ocomb.hive.badges import is_public
from ocomb.queen.api import operation
from ocomb.queen.queen import Queen
from ocomb.queen.transcripts import Mind, Said

CHARACTERS_A_TOKEN = 4
HEAVY_INSTRUCTIONS = 5000
LONGEST_PIN = 10_000


class Zone(Struct, frozen=True):
    name: str
    text: str
    characters: int
    budget: int | None


class Context(Struct, frozen=True):
    horizon: bool
    session: str
    zones: list[Zone]
    warnings: list[str]


@operation("Queen1")
async def memory(queen: Queen, bee: str) -> Context:
    """The bee's next context, by zone. While `session` lasts, the bright has the past and is not sent it."""
    await queen.unlocked()
    settings, past = queen.settings.hive().horizon, queen.memory.recall(_mind(queen, bee))
    zones = horizon.zones(past, settings)
    parts = [("beacons", queen.settings.beacons(bee), None), ("pins", "\n\n".join(past.pins), None)]
    return Context(
        horizon=settings.on,
        session=past.session if past.bright == queen.settings.bee(bee).bright else "",
        zones=[
            *(Zone(name, text, len(text), budget) for name, text, budget in parts),
            *(
                Zone(
                    name,
                    text := getattr(zones, name),
                    len(text),
                    getattr(settings, name) if settings.on else None,
                )
                for name in ("narrative", "condensed", "sharp")
            ),
        ],
        warnings=weight_warnings(queen, bee),
    )


@operation("Queen1")
async def memory_search(queen: Queen, bee: str, words: str) -> list[Said]:
    """The bee's messages that have `words`, the newest first: up to 100, and up to 30 MiB."""
    return queen.memory.transcripts.search(_mind(queen, bee), words)


@operation("Queen1")
async def memory_pin(queen: Queen, bee: str, words: str) -> list[str]:
    """Add words that the bee is always given, byte for byte. The result holds any warnings."""
    await queen.unlocked(widening=True)
    if not words.strip() or len(words) > LONGEST_PIN:
        raise BadInput(f"a pin has 1 to {LONGEST_PIN:,} characters", f"ocomb bee edit {bee} --beacons")
    async with queen.settling(bee):
        past = queen.memory.recall(mind := _mind(queen, bee))
        queen.memory.keep(mind, replace(past, pins=(*past.pins, queen.vault.mask(words))))
    queen.audit.append("pin", bee=bee, words=words)
    return weight_warnings(queen, bee)


@operation("Queen1")
async def memory_forget(queen: Queen, bee: str, words: str) -> int:
    """Forget each pin, message and summary that has `words`, or with none everything.

    The result is how many messages went. What the bright has put in its own HOME stays.
    """
    await queen.unlocked(widening=True)
    forgotten = queen.memory.forget(_mind(queen, bee), words)
    queen.audit.append("forget", bee=bee, messages=forgotten)
    return forgotten


def weight_warnings(queen: Queen, bee: str) -> list[str]:
    """The project's own CLAUDE.md or AGENTS.md is a standing instruction as well."""
    files = (queen.honey().folder / name for name in ("CLAUDE.md", "AGENTS.md"))
    project = max((file.stat().st_size for file in files if file.is_file()), default=0)
    own = len(queen.settings.beacons(bee)) + sum(map(len, queen.memory.recall(_mind(queen, bee)).pins))
    if (tokens := (own + project) // CHARACTERS_A_TOKEN) <= HEAVY_INSTRUCTIONS:
        return []
    return [
        f"{bee}'s standing instructions come to about {tokens:,} tokens; past 5,000, models heed them less"
    ]


def _mind(queen: Queen, bee: str) -> Mind:
    return Mind(bee, is_public(queen.settings.bee(bee)))
