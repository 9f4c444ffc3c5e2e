"""A swarmlet that writes PROJECT-MAP.md: what the project is made of, its loose ends and its dead links.

It uses no model. Afterwards it tries the network once, to show a refusal by the walls.
"""

import os
import re
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter
from pathlib import Path

MAP = Path("PROJECT-MAP.md")
SKIPPED = {"node_modules", "venv", "target", "build", "dist", "__pycache__"}
LARGEST = 1 << 20
MOST_LISTED = 50


def text_files():
    for folder, folders, names in os.walk("."):
        folders[:] = sorted(name for name in folders if name not in SKIPPED and not name.startswith("."))
        for path in sorted(Path(folder, name) for name in names):
            is_plain = os.access(path, os.R_OK) and path.is_file() and not path.is_symlink()
            if is_plain and path != MAP and path.stat().st_size < LARGEST:
                content = path.read_bytes()
                if b"\0" not in content:
                    yield path, content.decode(errors="replace").splitlines()


def section(title, lines):
    more = [f"- and {len(lines) - MOST_LISTED:,} more"] if len(lines) > MOST_LISTED else []
    return [f"## {title}", "", *(lines[:MOST_LISTED] or ["None."]), *more, ""]


def write_map():
    files, lengths, loose_ends, dead_links = Counter(), Counter(), [], []
    for path, lines in text_files():
        top = f"{path.parts[0]}/" if len(path.parts) > 1 else "./"
        files[top] += 1
        lengths[top] += len(lines)
        for number, line in enumerate(lines, 1):
            if mark := re.search(r"(?:#|//|/\*|--)\s*((?:TODO|FIXME)\b.{0,80})", line):
                loose_ends.append(f"- `{path}:{number}` {mark[1]}")
            for target in re.findall(r"\]\(([^)#:\s]+)[#)]", line) if path.suffix == ".md" else ():
                if not os.path.exists(path.parent / urllib.parse.unquote(target)):
                    dead_links.append(f"- `{path}:{number}` leads to `{target}`")
    parts = [f"- `{top}` {files[top]:,} files, {count:,} lines" for top, count in lengths.most_common()]
    page = [*section("Parts", parts), *section("Loose ends", loose_ends), *section("Dead links", dead_links)]
    MAP.write_text("\n".join(["# Project map", "", *page]), errors="backslashreplace")
    print(f"Read {files.total():,} files: {len(loose_ends)} loose ends, {len(dead_links)} dead links.")


def try_the_network():
    try:
        urllib.request.urlopen("http://outside.invalid/", timeout=10)
    except urllib.error.HTTPError as refusal:
        print(f"Asked for http://outside.invalid/ and got {refusal.code}: {refusal.read().decode().strip()}")


write_map()
try_the_network()
print("No model was used.")
