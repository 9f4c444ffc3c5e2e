"""Here-documents, cut out of shell text as bash would cut them.

The grammar ends one at any line that merely begins like its marker, and fails on much that may follow
the operator. So each becomes a plain redirection, and the grammar only has to confirm that
the operator is one, and not a piece of a string, a comment or a sum.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from tree_sitter import Node

_OPERATOR = re.compile(
    rb"""(?<!<)<<(-?)[ \t]*((?:[\w\x80-\xff.@%+:!-]|\\\w|'[^'\n]{0,80}'|"[^"\\\n]{0,80}"){1,80}+)"""
    rb"(?=[ \t\n;&|<>)])"
)
_WORDS = ("string", "expansion", "substitution", "array", "word")
_MOST = 100


class Document(Struct, frozen=True):
    """`expands` if its marker is unquoted. `closes` if bash may end it sooner inside `$(…)`."""

    body: str
    expands: bool
    closes: bool


def lift(source: bytes, parse: Callable[[bytes], "Node"]) -> "tuple[bytes, Node, dict[int, Document]]":
    """The text without them, its tree, and each by the place of its `<`. What is unsure stays in the text."""
    false: set[int] = set()
    while True:
        lifted, found = _cut(source, false)
        root = parse(lifted)
        wrong = next(
            (place for place, document in found.items() if not _stands(root, lifted, place, document)), None
        )
        if wrong is None:
            return lifted, root, found
        false.add(wrong)


def _cut(source: bytes, false: set[int]) -> tuple[bytes, dict[int, Document]]:
    found: dict[int, Document] = {}
    place = 0
    for _ in range(_MOST):
        if not (operator := _OPERATOR.search(source, place)):
            break
        start, place = operator.start(), operator.start() + 2
        marker = re.sub(rb"""'([^']*)'|"([^"]*)"|\\""", rb"\1\2", operator[2])
        expands, tabs = marker == operator[2], rb"\t*" if operator[1] else b""
        # Under an unquoted marker, a backslash joins lines before they are compared with it.
        line, join = (rb"(?:[^\\\n]|\\.)*+", rb"(?:\\\n)*+") if expands else (rb"[^\n]*+", b"")
        last = join.join([b"", tabs, *(re.escape(bytes([byte])) for byte in marker), rb"(?:\n|\Z)"])
        rest = re.compile(rb"(?s)([^\n]*+\n)((?:%b\n)*?)%b" % (line, last)).match(source, operator.end())
        if rest and start not in false:
            body = re.sub(rb"(?m)^" + tabs, b"", rest[2].replace(b"\\\n", b"") if expands else rest[2])
            closes = any(text.startswith(marker) and b")" in text for text in body.split(b"\n"))
            found[start] = Document(body.decode(errors="replace"), expands, closes)
            source = source[:start] + b"</dev/fd " + rest[1] + source[rest.end() :]
    return source, found


def _stands(root: "Node", source: bytes, place: int, document: Document) -> bool:
    """Whether this is a redirection, and the next line break is the one that ends its line."""
    end = source.index(b"\n", place)
    paths = [_path(root, place), _path(root, end)]
    around, around_end = ([node for node in path if node.type.endswith(_WORDS)] for path in paths)
    return (
        [node.type for node in paths[0][-2:]] == ["file_redirect", "<"]
        and source[end - 1 : end] != b"\\"
        and around == around_end
        and not (around and document.closes)
        and not any(node.type == "expansion" or node.children[0].type == "`" for node in around)
    )


def _path(root: "Node", place: int) -> "list[Node]":
    """The nodes that hold a byte, from the top, as far down as is worth following."""
    path, leaf = [root], root.descendant_for_byte_range(place, place + 1)
    while leaf and path[-1] != leaf and len(path) < _MOST and (child := path[-1].child_with_descendant(leaf)):
        path.append(child)
    return path
