"""Markdown as man(7) requests."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_ESCAPES = {"\\": r"\e", "-": r"\-", "'": r"\(aq", '"': r"\(dq", "`": r"\(ga", "^": r"\(ha", "~": r"\(ti"}
_FONTS = {"code_inline": "B", "strong": "B", "em": "I"}


def escape(text: str) -> str:
    """Whatever is copied from the page is what was written, and no line reads as a request."""
    text = re.sub(r"[\\\-'\"`^~]|[^\0-\x7f]", lambda c: _ESCAPES.get(c[0], rf"\[u{ord(c[0]):04X}]"), text)
    return re.sub(r"(?m)^\.", r"\\&.", text)


def bold(text: str) -> str:
    return rf"\fB{escape(text)}\fR"


def example(text: str) -> list[str]:
    return [".PP", ".RS 4", ".EX", escape(text.rstrip("\n")), ".EE", ".RE"]


def heading(title: str, *, minor: bool = False) -> str:
    return f'.SS "{escape(title)}"' if minor else f'.SH "{escape(title.upper())}"'


def line(markdown: str) -> str:
    """Running text, with its code and emphasis."""
    return _inline(Node(_MARKDOWN.parseInline(" ".join(markdown.split()))))


def document(markdown: str, *, title: str | None = None) -> Iterator[str]:
    """Sections come from `##` headings. What stands above the first goes under `title`, or under the `#`."""
    for block in Node(_MARKDOWN.parse(markdown)).children:
        if block.tag == "h1" and title:
            yield heading(title)
        else:
            yield from _block(block)


def _block(node: Node) -> Iterator[str]:
    match node.type:
        case "heading":
            yield heading(node.children[0].content.replace("`", ""), minor=node.tag > "h2")
        case "paragraph":
            yield from (".PP", _inline(node))
        case "fence" | "code_block":
            yield from example(node.content)
        case "bullet_list" | "ordered_list":
            for item in node.children:
                yield f".IP {item.info}. 4" if item.info else r".IP \(bu 2"
                yield _inline(item.children[0])
                yield from _indented(item.children[1:])
        case "blockquote":
            yield from _indented(node.children)
        case "table":
            yield from _table(node)
        case "hr":
            yield ".PP"
        case other:
            raise ValueError(f"a man page has no form for Markdown's {other}")


def _indented(blocks: list[Node]) -> list[str]:
    return [".RS", *(text for block in blocks for text in _block(block)), ".RE"] if blocks else []


def _table(node: Node) -> Iterator[str]:
    """A row becomes a tagged paragraph, which unlike a table fits a terminal of any width."""
    header, *rows = ([*map(_inline, row.children)] for part in node.children for row in part.children)
    for tag, *cells in rows:
        named = [(name, cell) for name, cell in zip(header[1:], cells, strict=True) if cell]
        lines = [
            rf"\fI{name}:\fR {cell}" if len(header) > 2 and name != "Meaning" else cell
            for name, cell in named
        ]
        yield from (".TP", tag or r"\&", "\n.br\n".join(lines) or r"\&")


def _inline(node: Node, font: str = "R") -> str:
    if node.type in ("softbreak", "hardbreak"):
        return "\n"
    own = _FONTS.get(node.type, font)
    text = "".join(_inline(child, own) for child in node.children)
    if node.type in ("text", "code_inline"):
        # A long path or address may break after a slash.
        text = re.sub(r"\S{40,}", lambda word: word[0].replace("/", r"/\:"), escape(node.content))
    if (
        node.type == "link"
        and (page := str(node.attrs["href"]).partition("#")[0]) not in node.children[0].content
    ):
        text += f" ({escape(page)})"
    return text if own == font else rf"\f{own}{text}\f{font}"
