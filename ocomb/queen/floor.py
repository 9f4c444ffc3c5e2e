"""An organisation's floor: rules in a file, or at an address whose last good answer is kept on disk."""

import asyncio
import hashlib
import re
import time
from pathlib import Path

from ocomb.errors import BadSettings, Refusal, Unavailable
from ocomb.files import write_file
from ocomb.guard.rulefile import LARGEST, RuleFile, parse_rules
from ocomb.guard.rules import Rules
from ocomb.hive.layout import Layout
from ocomb.queen.outside import Outside

_FRESH_FOR = 3600


class Floor:
    """`trouble` says why the copy on disk could not be refreshed."""

    def __init__(self, source: str, layout: Layout, honey: Path) -> None:
        self.source = source
        self.trouble = ""
        self._remote = "://" in source
        self._next_try = 0.0
        self._fetching = asyncio.Lock()
        if not self._remote:
            path = layout.root / Path(source).expanduser()
            if path.resolve().is_relative_to(honey):
                raise BadSettings(f"the floor {path} is in the honey, where bees write", "move it elsewhere")
        elif re.match(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/", source):
            path = layout.propolis / f"floor-{hashlib.sha256(source.encode()).hexdigest()[:16]}"
        else:
            raise BadSettings("the floor could be altered on its way", "use an https:// address")
        self._file = RuleFile(path)

    async def refresh(self, outside: Outside, proxy: str | None) -> None:
        async with self._fetching:
            cached = self._file.path.exists()
            if not self._remote or (cached and time.time() < self._next_try):
                return
            self._next_try = time.time() + _FRESH_FOR
            try:
                content, _ = await outside.exchange(self.source, limit=LARGEST, proxy=proxy)
                await asyncio.to_thread(self._keep, content)
                self.trouble = ""
            except Refusal as failure:
                self.trouble = failure.message
                if not cached:
                    raise Unavailable(
                        f"the floor has never been fetched: {failure}",
                        "check `floor` under [guard] in hive.toml",
                    ) from None

    def _keep(self, content: bytes) -> None:
        parse_rules(content)
        write_file(self._file.path, content)

    async def rules(self) -> Rules:
        return self._file.unchanged() or await asyncio.to_thread(self._file.read)
