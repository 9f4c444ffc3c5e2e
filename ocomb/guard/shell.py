"""Shell text as the commands that it would run.

tree-sitter's grammar finds the structure. Where it is known to part from bash (backquotes, here-documents,
`time`, a line that starts with a backslash, words after a redirection), the text is read again or doubted.
A doubt means that something may run which no rule has seen.
"""

import posixpath
import re
import time
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from ocomb.guard import documents, programs
from ocomb.guard.documents import Document

if TYPE_CHECKING:
    from tree_sitter import Language, Node

LONGEST = 256 << 10
_MOST_COMMANDS = 2000
# Nested commands repeat each other's text.
_MOST_CHARACTERS = 4 * LONGEST
_DEEPEST = 16
# The parser reports every hundred steps. Its recovery from an error cannot be interrupted, and takes
# time that is quadratic in the steps before it; its scanner can be slow in few steps. So both are bounded.
_MOST_REPORTS = 400
_PARSE_SECONDS = 1

_REDIRECTS = ("file_redirect", "herestring_redirect")
_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_UNPARSED = ("word", "regex", "extglob_pattern", "string_content")
_KEYWORDS = frozenset({"{", "}", "do", "done", "then", "else", "elif", "fi", "if", "while", "until", "for"})
_SUBSTITUTION = re.compile(r"\\.|`((?:[^`\\]|\\.)*)`|\$\(|`", re.DOTALL)
_TIMED = re.compile(rb"\btime(?= +(?:\{|for|if|until|while)\s)")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_LOOKED_UP = re.compile(r"\$\((?:which|command -v) ([\w.+-]+)\)")
_COMPUTED = re.compile(r"[$`*?{]|\[[^\[]|[<>]\(")


class _TooIntricate(Exception):
    pass


class Script:
    """`commands` include those that others wrap. `files` are (path, whether it is written)."""

    def __init__(self, text: str) -> None:
        self.commands: list[list[str]] = []
        self.files: list[tuple[str, bool]] = []
        self.pipelines: list[str] = []
        self.doubt = ""
        self._text = text
        self._folder = ""
        self._values: dict[str, list[list[str]]] = {}
        self._reports = self._characters = 0
        self._deadline = time.thread_time() + _PARSE_SECONDS
        if len(text) > LONGEST:
            self._doubt(f"it is longer than {LONGEST >> 10} KiB")
            return
        try:
            self._read(text, 0)
        except _TooIntricate:
            self._doubt("it is too intricate")

    def _doubt(self, why: str) -> None:
        self.doubt = self.doubt or why

    def _spend(self, text: str, depth: int = 0, more: int = 0) -> str:
        self._characters += len(text) + more
        too_many = len(self.commands) + len(self.files) > _MOST_COMMANDS
        if too_many or depth > _DEEPEST or self._characters > _MOST_CHARACTERS or self._late():
            raise _TooIntricate
        return text

    def _parse(self, source: bytes) -> "Node":
        from tree_sitter import Parser

        self._spend("", more=len(source))
        parser = Parser(_grammar())
        if len(source) < 256:
            return parser.parse(source).root_node
        # Progress is reported only for a text that is fed in pieces.
        try:
            pieces = parser.parse(
                lambda start, _: source[start : start + 4096], progress_callback=self._report
            )
        except ValueError:
            raise _TooIntricate from None
        return pieces.root_node

    def _report(self, *_: object) -> bool:
        self._reports += 1
        return self._reports > _MOST_REPORTS or self._late()

    def _late(self) -> bool:
        return time.thread_time() > self._deadline

    def _read(self, text: str, depth: int) -> None:
        if not text.strip():
            return
        # To the grammar but not to bash, the first continues the line above and the others are blanks.
        text = re.sub(r"[\r\v\f]", "\ufffd", re.sub(r"(?<=\n)\\(?=[^\n])", r" \\", text))
        source, root, lifted = documents.lift(self._spend(text, depth).encode(errors="replace"), self._parse)
        for timed in islice(_TIMED.finditer(source), _DEEPEST):
            word = root.descendant_for_byte_range(*timed.span())
            if word and word.parent and word.parent.type == "command_name":
                root = self._parse(source := source[: timed.start()] + b"    " + source[timed.end() :])
        if root.has_error or "\0" in text or self._skips_an_escaped_blank(root, source):
            self._doubt("it does not parse")
        self._walk(root, source, lifted, depth)
        # It knows a line's continuation only after a word and a space.
        if re.search(rb"(?<!\S )\\\n", source):
            self._read(text.replace("\\\n", ""), depth + 1)

    def _skips_an_escaped_blank(self, root: "Node", source: bytes) -> bool:
        """The grammar takes `"a"\\ b` for two words."""
        for escape in re.finditer(rb"\\([ \t])|\\\\", source):
            if escape[1] and (holder := root.descendant_for_byte_range(*escape.span())):
                self._spend("")
                if holder.child_count and holder.type != "string":
                    return True
        return False

    def _walk(self, root: "Node", source: bytes, lifted: dict[int, Document], depth: int) -> None:
        redirects: dict[int, list[Node]] = {}
        stack: list[Node | str] = [root]
        while stack:
            if isinstance(node := stack.pop(), str):
                self._folder = node
                continue
            kind, children = node.type, node.named_children
            if kind in _SUBSHELLS:
                stack.append(self._folder)
            if kind == "command":
                self._simple(node, _redirects(node) + redirects.pop(node.id, []), source, lifted, depth)
            elif kind in ("declaration_command", "unset_command"):
                self._run([_word(child, source) for child in node.children], None, depth)
            elif kind == "redirected_statement":
                redirects.setdefault(_last_command(node).id, []).extend(_redirects(node))
            elif kind == "file_redirect":
                self._redirect(node, source)
            elif kind == "pipeline":
                self.pipelines.append(self._spend(" | ".join(_text(child, source) for child in children)))
            elif kind == "expansion" or (kind == "command_substitution" and node.children[0].type != "$("):
                self._embedded(_text(node, source), depth)
                continue
            elif kind in _UNPARSED:
                text = _text(node, source)
                if kind == "word" and re.search(r"(?<!\\)\n", text):
                    self._doubt("it does not parse")
                self._embedded(text, depth)
            elif _misread(node, source):
                self._doubt("it does not parse")
            elif kind in ("variable_assignment", "for_statement") and node.children[1].type != "+=":
                values = [
                    _word(each, source)
                    for each in node.children_by_field_name("value")
                    if each.type != "array"
                ]
                unset = [] if depth == 0 and _always_runs(node) else [""]
                self._values.setdefault(_text(children[0], source), []).append((values or ["$"]) + unset)
            stack.extend(reversed(children))
        for document in lifted.values():
            if document.expands:
                self._embedded(document.body, depth)
        if any(_stray_words(redirect) for unclaimed in redirects.values() for redirect in unclaimed):
            self._doubt("it does not parse")

    def _embedded(self, text: str, depth: int) -> None:
        """Read the substitutions in text that the grammar left whole."""
        place = 0
        while found := _SUBSTITUTION.search(text, place):
            place = found.end()
            if found[1] is not None:
                self._read(_unescaped(found[1]), depth + 1)
            elif found[0] == "`":
                self._doubt("it does not parse")
            elif found[0] == "$(":
                place = self._parenthesised(text, found.start(), depth)

    def _parenthesised(self, text: str, start: int, depth: int) -> int:
        end = start
        while end := text.find(")", end) + 1:
            candidate = f"x={text[start:end]}"
            if not self._parse(candidate.encode(errors="replace")).has_error:
                self._read(candidate, depth + 1)
                return end
        self._doubt("it does not parse")
        return len(text)

    def _simple(
        self, node: "Node", redirects: "list[Node]", source: bytes, lifted: dict[int, Document], depth: int
    ) -> None:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        fed = None
        for redirect in redirects:
            parts += _stray_words(redirect)
            if document := lifted.get(redirect.start_byte):
                fed = _unescaped(document.body) if document.expands else document.body
            elif redirect.type == "herestring_redirect":
                fed = _word(redirect.named_children[-1], source)
            elif redirect.children[0].type == "<":
                fed = None if programs.is_stream(_word(redirect.children[1], source)) else ""
        words: list[str] = []
        end = -1
        for part in sorted(parts, key=lambda part: part.start_byte):
            # The grammar splits some words, such as "g"\it.
            words.append((words.pop() if part.start_byte == end else "") + _word(part, source))
            end = part.end_byte
        self._run(words, fed, depth)

    def _run(self, words: list[str], fed: str | None, depth: int) -> None:
        """`fed` is the command's input, if the text spells it out."""
        if not words or not words[0]:
            return
        self._spend(" ".join(words), depth)
        if spelt := self._spelt_out(words[0]):
            for program in spelt:
                self._run([*([program] if "$(" in program else program.split()), *words[1:]], fed, depth + 1)
            return
        self.commands.append(words)
        name, arguments = posixpath.basename(words[0]), words[1:]
        if name in _KEYWORDS or _COMPUTED.search(name) or words[0].count("`") % 2 or name.endswith(")"):
            self._doubt(f"the program {words[0]} is not known until it runs")
        elif name == "git" and _hides_git_command(arguments):
            self._doubt("git's subcommand is not known until it runs")
        elif name in ("cd", "pushd", "popd"):
            self._move(arguments[-1] if arguments else "~" if name == "cd" else "-")
        elif name in programs.SHELLS or (name in ("source", ".") and programs.is_stream("".join(arguments))):
            script = programs.shell_script(arguments)
            if script is None and fed is None:
                self._doubt(f"{name} would run whatever it is fed")
            folder = self._folder
            self._read((fed if script is None else script) or "", depth + 1)
            self._folder = folder
        for path in programs.files_named(name, arguments):
            self._file(path, written=name == "tee")
        for inner in programs.wrapped(name, arguments):
            if isinstance(inner, str):
                self._read(inner, depth + 1)
            else:
                self._run(inner, fed, depth + 1)

    def _spelt_out(self, program: str) -> list[str]:
        """What `$(which make)` can be, or `$CC` if the text does nothing with CC but set it and use it.

        Where it can be nothing, the next word is the program.
        """
        if found := _LOOKED_UP.fullmatch(program):
            return [found[1], ""]
        if not (found := _VARIABLE.fullmatch(program)):
            return []
        name = found[1] or found[2]
        settings = self._values.get(name, [])
        mentions = re.findall(rf"(?<![\w$/.-]){name}(?![\w/.}}])|\bIFS\b", self._text) if settings else []
        return [value for values in settings for value in values] if len(mentions) == len(settings) else []

    def _move(self, folder: str) -> None:
        """`cd -` and `popd` are taken to lead back to the start."""
        self._folder = "" if folder == "-" else self._from_here(folder)[-4096:]

    def _from_here(self, path: str) -> str:
        path = re.sub(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\))(?=/|$)", ".", path)
        return path if path.startswith(("~", "$")) else posixpath.join(self._folder, path)

    def _redirect(self, node: "Node", source: bytes) -> None:
        if targets := node.children_by_field_name("destination"):
            operator = source[node.start_byte : targets[0].start_byte].strip()
            path = _word(targets[0], source)
            if not (operator.endswith(b"&") and re.fullmatch(r"\d*-?", path)):
                self._file(path, written=b">" in operator)

    def _file(self, path: str, *, written: bool) -> None:
        if not posixpath.normpath(path).startswith(("/dev/", "<(", ">(")):
            self.files.append((self._spend(self._from_here(path)), written))


@cache
def _grammar() -> "Language":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _hides_git_command(arguments: list[str]) -> bool:
    command = programs.git_command(arguments)
    options = arguments[: len(arguments) - len(command)]
    return any("alias." in word.lower() for word in options) or any(map(_COMPUTED.search, command[:1]))


def _text(node: "Node", source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode(errors="replace")


def _unescaped(text: str) -> str:
    """What is left of the inside of backquotes, or of a here-document that expands."""
    return re.sub(r"\\([`$\\])", r"\1", text)


def _misread(node: "Node", source: bytes) -> bool:
    """Whether the grammar has parted words where bash would not, or joined them."""
    if node.type == "comment":
        before = source[max(0, node.start_byte - 2) : node.start_byte]
        return not re.search(rb"(?:\A|(?:\A|[^\\])[ \t\n;&|(])\Z", before)
    if node.type == "variable_assignment":
        return not re.match(rb"[ \t\n;&|()<>,]|\\\n|\Z", source[node.end_byte : node.end_byte + 2])
    if node.type == "file_descriptor":
        return not re.fullmatch("[0-9]{1,9}", _text(node, source))
    if node.type == "simple_expansion" and len(_text(node, source).split()) > 1:
        return not node.parent or node.parent.type != "string"
    return node.type == "heredoc_redirect"


def _always_runs(node: "Node") -> bool:
    """Whether it runs whatever else does, and in the script's own shell."""
    while (above := node.parent) and above.type != "program":
        if above.type != "declaration_command" and (above.type != "list" or node.prev_sibling):
            return False
        node = above
    return not node.next_sibling or node.next_sibling.type != "&"


def _redirects(node: "Node") -> "list[Node]":
    return [child for child in node.named_children if child.type in _REDIRECTS]


def _stray_words(redirect: "Node") -> "list[Node]":
    """Words of the command that follow a redirection."""
    return redirect.children_by_field_name("destination")[1:]


def _last_command(node: "Node") -> "Node":
    """The grammar hangs the last command's redirections on the whole list or pipeline."""
    while (
        node.type in ("redirected_statement", "list", "pipeline", "negated_command") and node.named_children
    ):
        node = node.named_children[0 if node.type == "redirected_statement" else -1]
    return node


def _word(node: "Node", source: bytes) -> str:
    """A word without its quotes. Expansions stay as they were written."""
    kind, text = node.type, _text(node, source)
    if kind in ("command_name", "concatenation", "translated_string"):
        return "".join(_word(child, source) for child in node.children).removeprefix(
            "$" if text.startswith('$"') else ""
        )
    if kind == "raw_string":
        return text[1:-1]
    if kind == "string":
        return re.sub(r'\\\n|\\([$`"\\])', r"\1", text[1:-1])
    if kind == "ansi_c_string":
        return re.sub(r"\\(?:[0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|.)", _escaped, text[2:-1])
    return re.sub(r"\\\n|\\(.)", r"\1", text) if kind == "word" else text


def _escaped(match: re.Match[str]) -> str:
    """An escape of `$'…'`. One that is not known here keeps a `$`, as any computed text does."""
    code = match[0][1:]
    if code[0] in "01234567" or len(code) > 1:
        return chr(int(code, 8) % 256 if code[0].isdigit() else int(code[1:], 16)).replace("\0", "$")
    return {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}.get(code, f"${code}")
