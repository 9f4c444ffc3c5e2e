"""The built-in loop's own tools. A function's docstring and parameters are what the model is shown."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

LONGEST_OUTPUT = 12_000
LONGEST_COMMAND_SECONDS = 600


def shell(command: str) -> str:
    """Run a shell command in the project's folder. Returns its output, and its exit code if that is not 0."""
    # A file rather than a pipe, which a command's background child would hold open.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            code = process.wait(LONGEST_COMMAND_SECONDS)
            ending = f"\n[exit code {code}]" if code else ""
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            ending = f"\n[stopped after {LONGEST_COMMAND_SECONDS} s]"
        size, half = os.fstat(output.fileno()).st_size, LONGEST_OUTPUT // 2
        shown = os.pread(output.fileno(), LONGEST_OUTPUT, 0)
        if size > LONGEST_OUTPUT:
            gap = f"\n[{size - LONGEST_OUTPUT} bytes left out]\n".encode()
            shown = shown[:half] + gap + os.pread(output.fileno(), half, size - half)
    return shown.decode(errors="replace") + ending


def read_file(file_path: str, first_line: int = 1) -> str:
    """Read a text file, or list a folder. A long file comes in parts."""
    path = Path(file_path)
    if path.is_dir():
        names = (entry.name + "/" * entry.is_dir() for entry in path.iterdir())
        return clipped("\n".join(sorted(names)))
    text, first_line = "", max(int(first_line), 1)
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        for number, line in enumerate(islice(file, first_line - 1, None), first_line):
            if text and len(text) + len(line) > LONGEST_OUTPUT:
                return f"{text}\n[more follows, from first_line={number}]"
            text += clipped(line)
    return text


def write_file(file_path: str, content: str) -> str:
    """Create or replace a file, and any folder that it needs."""
    path, data = Path(file_path), content.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return "written"


def edit_file(file_path: str, old_text: str, new_text: str) -> str:
    """Replace a piece of text that occurs exactly once in a file."""
    path, old, new = Path(file_path), old_text.encode(), new_text.encode()
    content = path.read_bytes()
    if b"\r\n" in content and content.count(b"\n") == content.count(b"\r\n"):
        old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
    if (found := content.count(old)) != 1:
        raise ValueError(f"old_text occurs {found} times, and must occur once")
    path.write_bytes(content.replace(old, new))
    return "edited"


def fetch(url: str) -> str:
    """Get the text at an http or https address."""
    from urllib.request import urlopen

    if not url.startswith(("http://", "https://")):
        raise ValueError("the address must start with http:// or https://")
    with urlopen(url, timeout=60) as page:
        return clipped(page.read(4 * LONGEST_OUTPUT + 1).decode(errors="replace"))


def clipped(text: str) -> str:
    return text if len(text) <= LONGEST_OUTPUT else f"{text[:LONGEST_OUTPUT]}\n[cut short]\n"


BY_ACTION: dict[str, list[Callable[..., str]]] = {
    "shell": [shell],
    "read": [read_file],
    "write": [write_file, edit_file],
    "net": [fetch],
}
