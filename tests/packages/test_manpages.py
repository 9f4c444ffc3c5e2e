import importlib
import os
import re
import subprocess
from pathlib import Path

import click
import pytest

from ocomb import cli

CHECKOUT = Path(__file__).parents[2]


def render(source, width=80):
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "MANWIDTH": str(width)}
    done = subprocess.run(
        ["man", "--warnings=w", "-l", "-"], input=source, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def page(name):
    return render((CHECKOUT / "man" / name).read_text())


def commands(command, path):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), [*path, name])


def test_the_derived_files_are_up_to_date():
    done = subprocess.run([CHECKOUT / "tests/regenerate", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", sorted(os.listdir(CHECKOUT / "man")))
def test_a_page_renders_without_a_warning_and_apropos_can_read_it(name):
    assert "SEE ALSO" in page(name)
    assert f"{name[:-2]} - " in subprocess.check_output(["lexgrog", CHECKOUT / "man" / name], text=True)


def test_every_command_and_option_is_on_a_page():
    text = "".join(page(file.name) for file in CHECKOUT.glob("man/*.1"))
    for path, command in commands(cli.ocomb, ["ocomb"]):
        if not command.hidden and not isinstance(command, click.Group):
            entry = re.search(rf"^   {' '.join(path)}\n((?:(?:    .*)?\n)+)", text, re.M)[1]
            for option in command.params:
                assert not isinstance(option, click.Option) or option.hidden or option.opts[0] in entry, path


@pytest.mark.parametrize("file", sorted(CHECKOUT.glob("man/*.1")), ids=lambda file: file.name)
def test_a_command_page_has_an_example_and_the_manuals_exit_codes(file):
    source, manual = file.read_text(), (CHECKOUT / "docs/command-line.md").read_text()
    assert re.search(r"^\.EX\n.*ocomb ", source, re.M)
    rows = re.findall(r"^\| ([\d, ]+) \|", manual, re.M)
    assert re.findall(r"^\\fB(\d+)\\fR$", source, re.M) == ", ".join(rows).split(", ")


def test_markdown_reaches_the_reader_as_it_was_written(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "packaging")
    code = "grep -e '^\\.' \"$HOME\" ~/`x` → ⇄"
    markdown = f"""# Title
.env is *hidden*, as [its page](cells.md#walls) says of <NAME>.

| Key | Default | Unit | Meaning |
|---|---|---|---|
| `a-b` | 1 | | x \\| y |

1. one
   - two

```
.SH not a heading
{code}
```
"""
    shown = render("\n".join([".TH T 7", *importlib.import_module("roff").document(markdown), ""]))
    assert [" ".join(line.split()) for line in shown.splitlines() if line][1:-1] == [
        "TITLE",
        ".env is hidden, as its page (cells.md) says of <NAME>.",
        "a-b Default: 1",
        "x | y",
        "1. one",
        "• two",
        ".SH not a heading",
        code,
    ]
