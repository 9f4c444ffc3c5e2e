"""What may be sealed. The command line asks too, with no daemon."""

from ocomb.errors import BrokenSeal
from ocomb.hive import parsing
from ocomb.hive.layout import Layout
from ocomb.propolis.seals import Pending


def check_fit(layout: Layout, change: Pending) -> None:
    """Refuse to seal what the daemon could not read."""
    path, content = change.path, change.content
    if content is None:
        if path.exists() or path == layout.settings:
            raise BrokenSeal(f"{change.name} {change.fault}", "put a plain file in its place")
    elif path == layout.settings:
        parsing.parse_hive(content, path)
    elif path == layout.root / "gitleaks.toml":
        from ocomb.guard.harvest.scanner import Scanner

        Scanner((), content)
    elif path.parent == layout.bees and path.suffix == ".md":
        parsing.as_text(content, path)
    elif path.parent == layout.bees and path.suffix == ".toml":
        parsing.parse_bee(content, path)
