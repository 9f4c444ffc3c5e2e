"""The manual's commands are run as they are printed, and its links and settings are real."""

import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import click
import pytest
from hives import KEY, make_project
from msgspec import inspect

from ocomb.cli import ocomb
from ocomb.hive.settings import BeeSettings, HiveSettings

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]

# What a reader would bring: a key, a model, a line typed at the agent, patience, and a logind.
READER = r"""
ocomb() {
    case "$*" in
    *"vault set"*) command ocomb "$@" <<<"$KEY" ;;
    "run -- claude") command ocomb "$@" -p hello ;;
    "hive init"*)
        command ocomb "$@"
        printf '%s\n' "$PROVIDERS" >>"$OCOMB_HOME/$3/hive.toml"
        command ocomb --hive "$3" propolis seal --yes
        ;;
    "propolis taint") until command ocomb "$@" | grep analyst; do sleep 0.2; ((SECONDS < 120)); done ;;
    "guard check"*) command ocomb "$@" || [ $? = 4 ] ;;
    *) command ocomb "$@" ;;
    esac
}
loginctl() { :; }
"""
A_HIVE = "ocomb hive init myhive --honey .\nocomb propolis vault set anthropic\n"


def shell_blocks(page):
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.S | re.M)


class Issues(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"The button is broken.")


@pytest.mark.parametrize(
    ("page", "before"),
    [
        ("README.md", ""),
        ("docs/first-hive.md", ""),
        ("docs/recipes.md", ""),
        ("docs/command-line.md", A_HIVE),
        ("docs/missions.md", A_HIVE),
        ("docs/guard.md", A_HIVE + "ocomb bee add mia --bright claude-code\n"),
    ],
)
def test_a_page_works_as_printed(page, before, model, tmp_path):
    project = make_project(tmp_path / "project")
    (project / "Makefile").write_text("test:\n\ttrue\n")
    issues = HTTPServer(("127.0.0.1", 0), Issues)
    threading.Thread(target=issues.serve_forever, daemon=True).start()
    script = "".join([READER, before, *shell_blocks(CHECKOUT / page)])
    for printed, here in {
        "~/project": project,
        "~/.config/ocomb": tmp_path,
        "https://issues.example.org": f"http://127.0.0.1:{issues.server_port}",
        "issues.example.org": f"127.0.0.1:{issues.server_port}",
    }.items():
        script = script.replace(printed, str(here))
    providers = f'[providers.anthropic]\nurl = "{model.url}"\napi = "anthropic"\nsecret = "anthropic"'
    env = os.environ | {"OCOMB_HOME": str(tmp_path / "hives"), "KEY": KEY, "PROVIDERS": providers}
    try:
        done = subprocess.run(
            ["bash", "-exc", script], cwd=project, env=env, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    finally:
        issues.shutdown()
        for hive in (tmp_path / "hives").iterdir():
            subprocess.run(["ocomb", "hive", "remove", hive.name, "--yes"], env=env, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_that_a_page_names_exists(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^(?:\$ )?|`)ocomb ([a-z][^`\n|;#]*)", text, re.M):
        command, words = ocomb, re.sub(r"(['\"]).*?(\1|$)", "_", line.partition(" -- ")[0]).split()
        while isinstance(command, click.Group) and words and words[0].isalpha() and words[0].islower():
            if not (found := command.get_command(None, words.pop(0))):
                break
            command = found
        if not found:  # Prose, or the label of a stored format.
            assert line.endswith(" 1") or not re.search(rf"(`|\$ )ocomb {re.escape(line)}", text), line
            continue
        options = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options | {"--", "--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def keys_of(shape):
    shape = getattr(shape, "value_type", shape)
    for field in getattr(shape, "fields", ()):
        yield field.name
        yield from keys_of(field.type)


def test_every_setting_is_documented():
    page = (CHECKOUT / "docs/settings.md").read_text()
    keys = {key for kind in (HiveSettings, BeeSettings) for key in keys_of(inspect.type_info(kind))}
    assert [key for key in keys if not re.search(rf"[`[]{key}[`\]. ]", page)] == []
