"""Read a settings file, or say which line of it is wrong and what was meant."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ocomb.errors import BadSettings, Refusal
from ocomb.hive import hosts
from ocomb.hive.badges import check_path
from ocomb.hive.layout import check_name
from ocomb.hive.schedule import check_schedule
from ocomb.hive.settings import PROVIDERS, BeeSettings, HiveSettings

MAX_BYTES = 256 * 1024
ENCLOSURE_ALIASES = {"bac": "bwrap", "conteneur": "podman", "cli": "none"}

Settings = TypeVar("Settings", HiveSettings, BeeSettings)
Keys = tuple[str, ...]
Fault = tuple[Keys, str, str]


def parse_hive(content: bytes, path: Path) -> HiveSettings:
    return _parse(content, path, HiveSettings)


def parse_bee(content: bytes, path: Path) -> BeeSettings:
    return _parse(content, path, BeeSettings)


def as_text(content: bytes, path: Path) -> str:
    if len(content) > MAX_BYTES:
        raise BadSettings(f"{path} is larger than {MAX_BYTES // 1024} KiB", "shorten it")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadSettings(f"{path}:{line}: this is not UTF-8 text", "save the file as UTF-8") from None


def as_table(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _not_toml(text, path, error) from None


def _parse(content: bytes, path: Path, kind: type[Settings]) -> Settings:
    text = as_text(content, path)
    table = as_table(text, path)
    if alias := ENCLOSURE_ALIASES.get(str(table.get("enclosure"))):
        table["enclosure"] = alias
    if isinstance(providers := table.get("providers"), dict):
        for name, built_in in PROVIDERS.items():
            if isinstance(providers.get(name), dict):
                providers[name].setdefault("api", built_in.api)
    try:
        settings = msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        fault = next(_misshapen(table, inspect.type_info(kind), ()), ((), str(error), ""))
    else:
        if not (meaningless := next(_meaningless(settings), None)):
            return settings
        fault = meaningless
    keys, message, hint = fault
    raise BadSettings(f"{path}:{_line_of(text, keys)}: {message}", hint)


def _not_toml(text: str, path: Path, error: tomllib.TOMLDecodeError) -> BadSettings:
    line, hint = len(text.splitlines()), "mend that line"
    if place := re.search(r"at line (\d+), column (\d+)", str(error)):
        line = int(place[1])
        # Text pasted from a page has quotes and spaces that only look right.
        if not (found := text.split("\n")[line - 1][int(place[2]) - 1 :][:1]).isascii():
            hint = f"retype the {unicodedata.name(found, 'character').lower()} there in plain ASCII"
        elif found == "\r":
            hint = "save the file with LF or CRLF line ends"
        elif found == "`":
            hint = "remove Markdown's backquotes"
    return BadSettings(f"{path}:{line}: this is not valid TOML: {error}", hint)


def _misshapen(value: Any, shape: inspect.Type, keys: Keys) -> Iterator[Fault]:
    """msgspec's own message has neither the line nor the valid choices."""
    if isinstance(shape, inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            yield from _misshapen(item, shape.value_type, (*keys, key))
    elif isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field for field in shape.fields}
        if not keys and isinstance(version := value.get("version"), int) and version > 1:
            yield ("version",), f"format version {version} is newer than this ocomb", "upgrade ocomb"
        for key in value:
            if key not in fields:
                yield (*keys, key), f"unknown key {'.'.join((*keys, key))!r}", _nearest(key, list(fields))
        for key, annotation in ((f.name, f.type) for f in msgspec.structs.fields(shape.cls)):
            if key in value:
                try:
                    msgspec.convert(value[key], annotation)
                except msgspec.ValidationError:
                    yield from _misshapen(value[key], fields[key].type, (*keys, key))
            elif fields[key].required:
                yield keys, f"{'.'.join((*keys, key))} is missing", f"add {key} = {_wanted(fields[key].type)}"
    else:
        yield keys, f"{'.'.join(keys)} cannot be {value!r}", f"write {_wanted(shape)}"


def _wanted(shape: inspect.Type) -> str:
    match shape:
        case inspect.UnionType():
            return _wanted(shape.types[0])
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.LiteralType():
            return " or ".join(msgspec.json.encode(choice).decode() for choice in shape.values)
        case inspect.VarTupleType():
            return 'a list such as ["a", "b"]'
        case inspect.BoolType():
            return "true or false"
        case inspect.StructType() | inspect.DictType():
            return "a [table]"
    return "text in quotes"


def _nearest(key: str, valid: Sequence[str]) -> str:
    return f"did you mean {get_close_matches(key.lower(), valid, n=1, cutoff=0)[0]!r}?"


def _meaningless(settings: HiveSettings | BeeSettings) -> Iterator[Fault]:
    """Values of the right type that could never work."""
    checks: list[tuple[Keys, Any, Sequence[str]]]
    if isinstance(settings, HiveSettings):
        checks = [
            (("providers",), lambda name: check_name(name, "provider"), list(settings.providers)),
            (("services",), lambda name: check_name(name, "service"), list(settings.services)),
        ]
    else:
        checks = [
            (("schedule",), check_schedule, [settings.schedule] if settings.schedule else []),
            (("reports_to",), lambda name: name and check_name(name, "bee"), [settings.reports_to]),
            (("badges", "net"), hosts.check_pattern, settings.badges.net),
            (("badges", "read"), check_path, settings.badges.read or ()),
            (("badges", "write"), check_path, settings.badges.write or ()),
        ]
    for keys, check, values in checks:
        for value in values:
            try:
                check(value)
            except Refusal as refusal:
                yield keys, refusal.message, refusal.hint


def _line_of(text: str, keys: Keys) -> int:
    """The line that sets `keys`. tomllib keeps no positions, so ask it what comes before each mention."""
    lines = text.split("\n")
    for number in range(len(lines), 1, -1):
        if keys and keys[-1] in lines[number - 1]:
            try:
                table: Any = tomllib.loads("\n".join([*lines[: number - 1], ""]))
                for key in keys:
                    table = table[key]
            except KeyError:
                return number
            except tomllib.TOMLDecodeError:
                continue
    return 1
