"""A harvest as a patch that `git apply` takes. Like git's own, it has no empty folders.

Git applies nothing inside `.git`, but the keeper must see a hook to approve it. Those changes come first,
with "# " before each line.
"""

import base64
import hashlib
import io
import re
import zlib
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from string import ascii_lowercase, ascii_uppercase

from ocomb.propolis.honey.harvest import Change, Contents, Harvest
from ocomb.propolis.honey.tree import Entry

MAX_TEXT, MAX_LINES = 4 << 20, 100_000
CONTEXT = 3
_LINE_LENGTHS = f" {ascii_uppercase}{ascii_lowercase}".encode()
# Objects, the index, logs and messages: much to read, and nothing that git obeys.
_BOOKKEEPING = re.compile(
    rb"/(?:[0-9a-f]{38,64}|\w+-[0-9a-f]{40,64}\.\w+|commit-graph|multi-pack-index|info/(?:packs|refs)|index"
    rb"|logs/(?:HEAD|refs/[^/]+(?:/[^/]+){0,9})|(?:FETCH|ORIG)_HEAD|COMMIT_EDITMSG)\Z"
)

Span = tuple[int, int, int, int]  # Lines [i, end_i) of the old file give way to [j, end_j) of the new.


def patch(harvest: Harvest) -> Iterator[bytes]:
    """Each piece is a whole number of lines."""
    gits = {change.path for change in harvest.changes if b".git" in change.path.lower().split(b"/")}
    for change in harvest.changes:
        unused_sample = change.path.endswith(b".sample") and not (change.before and change.after)
        if change.path in gits and not unused_sample and not _BOOKKEEPING.search(change.path):
            yield from (re.sub(rb"(?m)^(?!\Z)", b"# ", piece) for piece in _change(harvest.contents, change))
    for change in harvest.changes:
        if change.path not in gits:
            yield from _change(harvest.contents, change)


def _change(contents: Contents, change: Change) -> Iterator[bytes]:
    old, new = (e if e and (e.hash or e.target) else None for e in (change.before, change.after))
    for sides in [(old, None), (None, new)] if old and new and old.kind != new.kind else [(old, new)]:
        yield from _file(contents, change.path, *sides)


def _file(contents: Contents, path: bytes, old: Entry | None, new: Entry | None) -> Iterator[bytes]:
    same_content = _content(old) == _content(new)
    if same_content and _mode(old) == _mode(new):
        return
    a, b = _quote(b"a/" + path), _quote(b"b/" + path)
    yield b"diff --git %b %b\n" % (a, b)
    if not (old and new):
        yield b"new file mode %b\n" % _mode(new) if new else b"deleted file mode %b\n" % _mode(old)
    elif _mode(old) != _mode(new):
        yield b"old mode %b\nnew mode %b\n" % (_mode(old), _mode(new))
    if same_content:
        return
    mode = b" " + _mode(old) if _mode(old) == _mode(new) else b""
    yield b"index %b..%b%b\n" % (_object_name(contents, old), _object_name(contents, new), mode)
    before, after = text_lines(contents, old), text_lines(contents, new)
    if before is None or after is None:
        yield b"GIT binary patch\nliteral %d\n" % (new.size if new else 0)
        yield from _literal(contents.chunks(new))
    elif before or after:
        end = b"\t\n" if b" " in path else b"\n"
        yield b"--- " + (a + end if old else b"/dev/null\n") + b"+++ " + (b + end if new else b"/dev/null\n")
        yield from _hunks(before, after)


def _content(entry: Entry | None) -> object:
    return entry and (entry.hash, entry.target)


def _mode(entry: Entry | None) -> bytes:
    if entry is None:
        return b""
    return b"120000" if entry.kind == "link" else b"100755" if entry.mode & 0o100 else b"100644"


def _quote(path: bytes) -> bytes:
    named = {b"\n": rb"\n", b"\t": rb"\t", b'"': rb"\"", b"\\": rb"\\"}
    quoted = re.sub(rb'[^ -~]|["\\]', lambda odd: named.get(odd[0]) or b"\\%03o" % odd[0][0], path)
    return path if quoted == path else b'"%b"' % quoted


def _object_name(contents: Contents, entry: Entry | None) -> bytes:
    if entry is None:
        return b"0" * 40
    name = hashlib.sha1(b"blob %d\0" % (entry.size + len(entry.target)), usedforsecurity=False)
    for chunk in contents.chunks(entry):
        name.update(chunk)
    return name.hexdigest().encode()


def text_lines(contents: Contents, entry: Entry | None) -> list[bytes] | None:
    """None for a binary file, or a large one."""
    if entry and entry.size > MAX_TEXT:
        return None
    content = b"".join(contents.chunks(entry))
    if b"\0" in content[:8000] or content.count(b"\n") > MAX_LINES:
        return None
    return io.BytesIO(content).readlines()


def _literal(content: Iterator[bytes]) -> Iterator[bytes]:
    def encode(data: bytes) -> bytes:
        rows = (data[start : start + 52] for start in range(0, len(data), 52))
        return b"".join(
            b"%c%b\n" % (_LINE_LENGTHS[len(row)], base64.b85encode(row, pad=True)) for row in rows
        )

    deflater, waiting = zlib.compressobj(1), b""
    for chunk in content:
        waiting += deflater.compress(chunk)
        if whole := len(waiting) // 52 * 52:
            yield encode(waiting[:whole])
            waiting = waiting[whole:]
    yield encode(waiting + deflater.flush()) + b"\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    groups: list[list[Span]] = []
    for span in _differences(old, new):
        if not groups or span[0] - groups[-1][-1][1] > 2 * CONTEXT:
            groups.append([])
        groups[-1].append(span)
    for spans in groups:
        lead, trail = min(CONTEXT, spans[0][0]), min(CONTEXT, len(old) - spans[-1][1])
        at, end = spans[0][0] - lead, spans[-1][1] + trail
        yield b"@@ -%b +%b @@\n" % (_range(at, end), _range(spans[0][2] - lead, spans[-1][3] + trail))
        for i, end_i, j, end_j in spans:
            yield _marked(b" ", old[at:i]) + _marked(b"-", old[i:end_i]) + _marked(b"+", new[j:end_j])
            at = end_i
        yield _marked(b" ", old[at:end])


def _range(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> bytes:
    text = mark + mark.join(lines) if lines else b""
    return text + b"\n\\ No newline at end of file\n" if lines and not text.endswith(b"\n") else text


def _differences(old: list[bytes], new: list[bytes]) -> Iterator[Span]:
    """difflib can take cubic time, so it gets only the short stretches between lines that are unique."""
    i = j = 0
    for anchor_i, anchor_j in (*_anchors(old, new), (len(old), len(new))):
        end_i, end_j = anchor_i, anchor_j
        while i < end_i and j < end_j and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < end_i and j < end_j and old[end_i - 1] == new[end_j - 1]:
            end_i, end_j = end_i - 1, end_j - 1
        if 0 < (end_i - i) * (end_j - j) <= 2_500:
            for tag, a, end_a, b, end_b in SequenceMatcher(None, old[i:end_i], new[j:end_j]).get_opcodes():
                if tag != "equal":
                    yield i + a, i + end_a, j + b, j + end_b
        elif i < end_i or j < end_j:
            yield i, end_i, j, end_j
        i, j = anchor_i + 1, anchor_j + 1


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The most lines that occur once on each side and keep their order: patience sorting."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    tops: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, places[line]) for i, line in enumerate(old) if line in places):
        pile = bisect(tops, pair[1], key=lambda top: top[1])
        previous[pair] = tops[pile - 1] if pile else None
        tops[pile : pile + 1] = [pair]
    chain = tops[-1:]
    while chain and (earlier := previous[chain[-1]]):
        chain.append(earlier)
    return chain[::-1]
