import os

import pytest

from ocomb.processes import SYSTEM_PATH
from ocomb.propolis import toolchains

PROGRAMS = (
    ".pyenv/shims/python", ".pyenv/versions/3.12.1/bin/python", ".nvm/versions/node/v9.11.2/bin/node",
    ".nvm/versions/node/v20.1.0/bin/node", ".nvm/versions/node/v22.3.0/bin/node", ".cargo/bin/cargo",
    ".rustup/toolchains/stable/bin/rustc", ".local/bin/uv", ".local/share/uv/python/cpython/bin/python",
)  # fmt: skip
SECRETS = (
    ".pyenv/versions/3.12.1/pip.conf", ".nvm/.npmrc", ".nvm/versions/node/v20.1.0/etc/npmrc",
    ".cargo/credentials.toml", ".cargo/config.toml", ".local/bin/private-script",
    ".local/share/uv/credentials/credentials.toml",
)  # fmt: skip


@pytest.fixture
def keeper(tmp_path):
    home = tmp_path / "keeper"
    for name in (*PROGRAMS, *SECRETS):
        (file := home / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\necho {name}\n" if name in PROGRAMS else "hush\n")
        file.chmod(0o700)
    return home


async def test_toolchains_work_without_their_credentials(lab, keeper):
    mounts, search, env = toolchains.provide(toolchains.find(keeper))
    env["PATH"] = os.pathsep.join([*search, SYSTEM_PATH])
    command = f"""python; node; cargo; uv; $PYENV_ROOT/versions/*/bin/python
        $RUSTUP_HOME/toolchains/*/bin/rustc; $UV_PYTHON_INSTALL_DIR/*/bin/python; grep -rh hush {keeper}"""
    said = (await lab.run(command, mounts=mounts, env=env)).out.split()
    assert sorted(said) == sorted(set(PROGRAMS) - set(PROGRAMS[2:4]))
    assert (await lab.run(command, env=env, enclosure="none")).out.count("hush") == len(SECRETS)


@pytest.mark.parametrize(
    ("default", "version"),
    [
        ("20", "v20.1.0"),
        ("v9.11.2", "v9.11.2"),
        ("lts/*", "v20.1.0"),
        ("2", "v22.3.0"),
        ("default", "v22.3.0"),
    ],
)
def test_nvm_s_default_is_followed(keeper, default, version):
    (aliases := keeper / ".nvm/alias/lts").mkdir(parents=True)
    (aliases / "*").write_text("lts/iron\n")
    (aliases / "iron").write_text("v20.1.0\n")
    (aliases.parent / "default").write_text(f"{default}\n")
    assert toolchains.provide([keeper / ".nvm"])[1] == [f"{keeper}/.nvm/versions/node/{version}/bin"]


def test_any_other_folder_is_a_prefix_and_a_missing_one_is_left_out(tmp_path):
    (tmp_path / "go/bin").mkdir(parents=True)
    assert toolchains.find(tmp_path) == []
    mounts, search, env = toolchains.provide([tmp_path / "go", tmp_path / ".cargo"])
    assert ([mount.target for mount in mounts], search, env) == (
        [tmp_path / "go"],
        [f"{tmp_path}/go/bin"],
        {},
    )
