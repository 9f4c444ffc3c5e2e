import asyncio
import os
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec import Struct

from ocomb import dbusnext
from ocomb.hive.contract import Limits
from ocomb.processes import SYSTEM_PATH
from ocomb.propolis.cell import gauges
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.plan import Ending, Plan
from ocomb.propolis.mounts import HOME, Bind, Overlay


class Result(Struct):
    ending: Ending
    out: str

    @property
    def code(self):
        return self.ending.exit_code


class Lab:
    """Builds cells around a small honey and a HOME. Both output streams go to one file."""

    def __init__(self, cells, enclosure, folder):
        self.cells, self.enclosure, self.folder = cells, enclosure, folder
        self.honey, self.upper, self.home = (folder / name for name in ("honey", "upper", "home"))
        for each in (self.honey, self.upper, self.home):
            each.mkdir()
        self.output = folder / "output"

    async def build(self, command, *, enclosure=None, mounts=(), env=None, limits=None, stdio=None, **rest):
        enclosure = enclosure or self.enclosure
        honey = Overlay((self.honey,), self.honey, self.upper, self.folder / uuid.uuid4().hex)
        if enclosure == "none":
            honey = Bind(self.honey, self.honey, writable=True)
        with open(os.devnull) as nothing, self.output.open("w") as output:
            plan = Plan(
                name=rest.pop("name", uuid.uuid4().hex),
                enclosure=enclosure,
                doors=self.cells.doors(enclosure),
                argv=["sh", "-c", command] if isinstance(command, str) else command,
                cwd=self.honey,
                env={"PATH": SYSTEM_PATH, "HOME": str(HOME), **(env or {})},
                mounts=[honey, Bind(self.home, HOME, writable=True), *mounts],
                limits=Limits(**(limits or {})),
                stdio=stdio or (nothing.fileno(), output.fileno(), output.fileno()),
                **rest,
            )
            return await self.cells.build(plan)

    async def start(self, command, **options):
        cell = await self.build(command, **options)
        cell.go()
        return cell

    async def finish(self, cell):
        return Result(await cell.wait(), self.output.read_text(errors="surrogateescape"))

    async def run(self, command, **options):
        return await self.finish(await self.start(command, **options))

    async def python(self, code, *arguments, **options):
        return await self.run(["python3", "-ISc", code, *map(str, arguments)], **options)

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not (result := condition()):
                await asyncio.sleep(0.01)
        return result

    async def until_said(self, text):
        await self.until(lambda: text in self.output.read_text())

    async def spare_gate(self):
        """Fly a cycle, and give the pid of the gate that then waits for the next."""
        await self.run("true")

        def gate():
            for pid in gauges.descendants(self.cells._spare.nurse.pid) if self.cells._spare else []:
                with suppress(FileNotFoundError, ProcessLookupError):
                    if Path(f"/proc/{pid}/comm").read_text() == "sh\n":
                        return pid
            return None

        return await self.until(gate)

    def processes_with(self, word):
        found = []
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if word.encode() in command_line.read_bytes():
                    found.append(int(command_line.parent.name))
            except OSError:
                continue
        return found


@pytest.fixture(params=["bwrap", pytest.param("podman", marks=pytest.mark.slow)])
def enclosure(request):
    return request.param


@pytest.fixture
def manager():
    return True


@pytest.fixture
async def lab(enclosure, manager, tmp_path):
    bus = await dbusnext.connect() if manager else None
    cells = Cells("lab", bus)
    yield Lab(cells, enclosure, tmp_path)
    await cells.close()
    if bus:
        bus.disconnect()
