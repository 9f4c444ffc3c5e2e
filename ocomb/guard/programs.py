"""What the arguments of well-known programs mean: who runs whom, and what git is asked to do."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh", "rbash"})

# Each wrapper's short options that take a value, its long ones, and its operands before the command.
_WRAPPERS = {
    "!": ("", "", 0),
    "builtin": ("", "", 0),
    "busybox": ("", "", 0),
    "chrt": ("", "", 1),
    "command": ("", "", 0),
    "coproc": ("", "", 0),
    "doas": ("Cu", "", 0),
    "env": ("aCu", "argv0 chdir unset", 0),
    "exec": ("a", "", 0),
    "flock": ("Ew", "conflict-exit-code timeout wait", 1),
    "ionice": ("cn", "class classdata", 0),
    "nice": ("n", "adjustment", 0),
    "nohup": ("", "", 0),
    "setsid": ("", "", 0),
    "stdbuf": ("eio", "error input output", 0),
    "sudo": ("CDghpRrTtUu", "chdir chroot close-from command-timeout group host prompt role type user", 0),
    "taskset": ("", "", 1),
    "time": ("fo", "format output", 0),
    "timeout": ("ks", "kill-after signal", 1),
    "watch": ("nq", "equexit interval", 0),
    "xargs": ("adEILnPs", "arg-file delimiter max-args max-chars max-procs process-slot-var", 0),
}
_GIT_VALUES = {"-C", "-c", "--attr-source", "--config-env", "--git-dir", "--namespace", "--work-tree"}
_READERS = {"cat", "head", "tail", "less", "more", "base64", "source", "."}


def past_options(arguments: list[str], short: str, long: str) -> list[str]:
    """The operands, as getopt finds them when it stops at the first."""
    place = 0
    while place < len(arguments) and arguments[place].startswith("-"):
        option = arguments[place]
        place += 1
        if option == "--":
            break
        if option.startswith("--"):
            place += any(name.startswith(option[2:]) for name in long.split())
        elif short:
            place += bool(re.fullmatch(f"-[^{short}]*[{short}]", option))
    return arguments[place:]


def wrapped(name: str, arguments: list[str]) -> Iterator[list[str] | str]:
    """What a command runs in its turn: other commands as lists of words, and shell text."""
    if name == "eval":
        yield " ".join(past_options(arguments, "", ""))
    elif name == "trap":
        yield from past_options(arguments, "", "")[:-1][:1]
    elif name == "alias":
        yield from (word.partition("=")[2] for word in arguments)
    elif name == "find":
        for place, word in enumerate(arguments, 1):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                yield list(takewhile(lambda word: word not in (";", "+"), arguments[place:]))
    elif name in ("su", "script") or (name == "flock" and {"-c", "--command"} & {*arguments[:4]}):
        for option, value in pairwise(arguments):
            if re.fullmatch(r"-[a-z]*c|--command", option):
                yield value
    elif name in ("uv", "poetry", "pipenv", "pdm") and arguments[:1] == ["run"]:
        yield past_options(arguments[1:], "p", "with python project directory extra group package")
    elif name in _WRAPPERS and not (name == "command" and arguments[:1] in (["-v"], ["-V"])):
        yield (inner := _inner(name, arguments))
        if name == "xargs" and inner:
            yield [*inner, "$INPUT"]


def _inner(name: str, arguments: list[str]) -> list[str] | str:
    short, long, operands = _WRAPPERS[name]
    words = past_options(arguments, short, long)[operands:]
    if name == "env":
        for place, option in enumerate(arguments[: len(arguments) - len(words)], 1):
            if split := re.fullmatch(r"(?:-[iv0]*S|--s[a-z-]*=?)(.*)", option, re.DOTALL):
                return " ".join(["env", split[1], *arguments[place:]])
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    return " ".join(words) if name == "watch" else words


def shell_script(arguments: list[str]) -> str | None:
    """The text after a shell's `-c`. It is empty if the shell runs a file, and None if it reads its input."""
    flags, place = "", 0
    while place < len(arguments) and arguments[place].startswith(("-", "+")):
        option = arguments[place]
        place += 1
        if option in ("-", "--"):
            break
        if option in ("--version", "--help"):
            return ""
        if option.startswith("--"):
            place += option in ("--rcfile", "--init-file")
        else:
            flags += option if option[0] == "-" else option.replace("n", "i")
            place += option.lower().count("o")
    operand = arguments[place] if place < len(arguments) else None
    if "n" in flags and "i" not in flags:  # It only checks the syntax.
        return ""
    if "c" in flags:
        return operand
    return None if "s" in flags or operand is None or is_stream(operand) else ""


def is_stream(path: str) -> bool:
    return path.startswith(("/dev/", "/proc/", "<("))


def git_command(arguments: list[str]) -> list[str]:
    """The arguments from the subcommand on."""
    place = 0
    while place < len(arguments) and arguments[place].startswith("-"):
        place += 2 if arguments[place] in _GIT_VALUES else 1
    return arguments[place:] or arguments


def files_named(name: str, arguments: list[str]) -> list[str]:
    """The operands of `tee`, or of a program that prints files."""
    if name != "tee" and name not in _READERS:
        return []
    return [word for word in arguments if not re.fullmatch(r"-.*|\+?\d+", word)]
