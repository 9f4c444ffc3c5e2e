"""What a cell is given to see, as data that each enclosure turns into its own arguments."""

from pathlib import Path
from typing import NamedTuple

HOME = Path("/ocomb/home")


class Bind(NamedTuple):
    """A file or folder of the host. A socket in a read-only one leads nowhere."""

    source: Path
    target: Path
    writable: bool = False


class Overlay(NamedTuple):
    """`lowers`, the lowest first, under a layer that takes the writes; with no `upper` they are dropped.

    With no `lowers` either, it is an empty temporary folder.
    """

    lowers: tuple[Path, ...]
    target: Path
    upper: Path | None = None
    work: Path | None = None


class Data(NamedTuple):
    """A read-only file that exists nowhere but in the cell."""

    content: bytes
    target: Path
    executable: bool = False


class Device(NamedTuple):
    """A device of the host, which works."""

    source: Path
    target: Path


Mount = Bind | Overlay | Data | Device
