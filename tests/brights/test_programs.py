import os
import platform

import pytest

from ocomb import brights
from ocomb.brights import programs
from ocomb.errors import NotFound

CPU = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(programs, "SYSTEM_PATH", "")
    return tmp_path


def program(path, content="\x7fELF", link=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    path.chmod(0o755)
    if link:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return path


def located(name, setting="", path=""):
    found = brights.named(name).locate(setting, path)
    assert not any(mount.writable or mount.source != mount.target for mount in found.mounts)
    return list(found.argv), [mount.source for mount in found.mounts]


def test_a_native_install_shows_one_file_of_the_home(home):
    real = program(home / ".local/share/claude/versions/2.1.0", link=home / ".local/bin/claude")
    assert located("claude-code") == ([str(real)], [real])


def test_the_newest_nvm_install_comes_with_its_own_node(home):
    for version in ("v9.0.0", "v22.1.0"):
        prefix = home / ".nvm/versions/node" / version
        package = prefix / "lib/node_modules/@google/gemini-cli"
        script = program(package / "bundle/gemini.js", "#!/usr/bin/env -S node --x\n", prefix / "bin/gemini")
        node = program(prefix / "bin/node")
    other = program(home / "other/node")
    assert located("gemini", path=str(other.parent)) == ([str(node), str(script)], [node, package])


@pytest.mark.parametrize("place", ["@openai/codex/node_modules", ""], ids=["nested", "hoisted"])
def test_npms_launcher_is_passed_over_for_the_native_program(home, place):
    modules = home / "prefix/node_modules"
    program(modules / "@openai/codex/bin/codex.js", "#!/usr/bin/env node\n", home / "bin/codex")
    package = modules / place / f"@openai/codex-linux-{CPU}"
    native = program(package / "vendor/some-triple/bin/codex")
    assert located("codex", path=str(home / "bin")) == ([str(native)], [package])


def test_the_setting_comes_before_the_path_and_the_path_before_the_home(home):
    chosen, on_path, _ = (program(home / folder / "claude") for folder in ("mine", "bin", ".local/bin"))
    assert located("claude-code", "~/mine/claude", str(on_path.parent))[1] == [chosen]
    assert located("claude-code", "", str(on_path.parent))[1] == [on_path]


def test_shims_and_relative_folders_are_not_installs(home, monkeypatch):
    monkeypatch.chdir(program(home / "project/claude").parent)
    shim = program(home / ".asdf/shims/claude", "#!/bin/sh\n")
    with pytest.raises(NotFound, match="claude was not found") as refusal:
        located("claude-code", path=f".::{shim.parent}")
    assert "npm install --global @anthropic-ai/claude-code" in refusal.value.hint


def test_a_missing_node_is_named(home):
    program(home / ".local/bin/gemini", "#!/usr/bin/env node\n")
    with pytest.raises(NotFound, match=r"needs Node\.js"):
        located("gemini")


def test_an_upgrade_changes_the_fingerprint(home):
    def fingerprint():
        return brights.named("claude-code").locate("", "").fingerprint

    path = program(home / ".local/bin/claude")
    before = fingerprint()
    assert fingerprint() == before
    times = path.stat()
    program(path, "\x7fELF, newer")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert fingerprint() != before
