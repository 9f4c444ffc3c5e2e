"""What a model is told. The project's notes are read here, so that they are those the cell may see."""

import os
from typing import Any

NOTES = ("CLAUDE.md", "AGENTS.md")
LONGEST_NOTES = 64 << 10


def instructions(orders: dict[str, Any]) -> str:
    """The bee's own instructions, then each of the project's notes once: one is often a link to the other."""
    notes = {_read(os.path.join(orders["honey"], name)): name for name in NOTES}
    parts = [f"# The project's {name}\n\n{text}" for text, name in notes.items() if text]
    return "\n\n".join(filter(None, [orders["instructions"], *parts]))


def opening(orders: dict[str, Any], *, resumed: bool) -> str:
    prompt: str = orders["prompt"]
    if orders["history"] and not resumed:
        return f"# Earlier messages\n\n{orders['history']}\n\n# The new message\n\n{prompt}"
    # An agent CLI takes a leading slash for a command of its own.
    return f"# The new message\n\n{prompt}" if prompt.lstrip().startswith("/") else prompt


def _read(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LONGEST_NOTES).strip()
        return text + (f"\n\n[Cut short. The rest is in {path}]" if file.read(1) else "")
