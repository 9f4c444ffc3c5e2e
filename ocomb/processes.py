"""The one way to start a process: with a built environment, and no descriptor that was not named."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

from ocomb.errors import Unavailable

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
PLAIN_ENVIRONMENT: Mapping[str, str] = {"PATH": SYSTEM_PATH, "LC_ALL": "C.UTF-8"}


def python_environment() -> Mapping[str, str]:
    """In it, `python -SP` imports the same ocomb and libraries as we do."""
    search = [*filter(os.path.isabs, sys.path), str(Path(__file__).parents[1])]
    return {**PLAIN_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(search)}


def start(
    argv: Sequence[str | bytes | Path],
    *,
    env: Mapping[str, str] = PLAIN_ENVIRONMENT,
    stdio: tuple[int | None, int | None, int | None] = (DEVNULL, DEVNULL, None),
    pass_fds: Sequence[int] = (),
    cwd: Path | str = "/",
    detach: bool = False,
) -> subprocess.Popen[bytes]:
    """Start `argv`. In `stdio`, None shares ours. `detach` gives it a session of its own."""
    stdin, stdout, stderr = stdio
    try:
        return subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            start_new_session=detach,
        )
    except FileNotFoundError as error:
        raise Unavailable(f"{error.filename} was not found", "`ocomb doctor` says what to install") from None


def run(
    argv: Sequence[str | bytes | Path],
    *,
    env: Mapping[str, str] = PLAIN_ENVIRONMENT,
    feed: bytes = b"",
    pass_fds: Sequence[int] = (),
    cwd: Path | str = "/",
    timeout: float = 60,
) -> subprocess.CompletedProcess[bytes]:
    """Run `argv` to its end and collect its output. The caller judges the exit code."""
    with start(argv, env=env, stdio=(PIPE, PIPE, PIPE), pass_fds=pass_fds, cwd=cwd) as process:
        try:
            stdout, stderr = process.communicate(feed, timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            raise Unavailable(f"{argv[0]!s} gave no answer in {timeout:g} s") from None
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
