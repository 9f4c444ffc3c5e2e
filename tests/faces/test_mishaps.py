"""Whatever happens around a command, it ends with no traceback, and says why."""

import os
import signal
import subprocess

import pytest
from hives import until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def bash(hive, script):
    return subprocess.run(["bash", "-c", script], cwd=hive.honey, env=hive.env, input="", **PIPES)


def test_an_ascii_locale_spells_out_the_rest(shared_hive):
    shared_hive.ocomb("run", "--", "true", "café")
    done = bash(shared_hive, "LC_ALL=C PYTHONCOERCECLOCALE=0 PYTHONUTF8=0 ocomb log")
    assert (done.returncode, done.stderr, "caf\\xe9" in done.stdout) == (0, "", True)


@pytest.mark.parametrize(
    ("script", "code", "out", "error"),
    [
        ("ocomb run -- sh -c 'cat; echo read' <&-", 0, "read\n", ""),
        ("ocomb run -- sh -c 'echo lost; exit 7' <&- >&- 2>&-", 7, "", ""),
        ("ocomb log >&-", 0, "", ""),
        ("ocomb log zz 2>&-", 66, "", ""),
        ("ocomb bee remove mia <&-", 2, "", "hint: add --yes\n"),
        ("ocomb log >/dev/full", 1, "", "ocomb: no space left on device\n"),
        ("ocomb awake status >/dev/full", 1, "", "ocomb: no space left on device\n"),
        ("set -o pipefail; ocomb run -- yes | head -1", 141, "y\n", ""),
        ("cd $(mktemp -d); rmdir $PWD; ocomb log >/dev/null", 0, "", ""),
        ("cd $(mktemp -d); rmdir $PWD; ocomb run -- ls", 125, "", "deleted\nhint: cd to one that exists\n"),
        ("cd $(mktemp -d); rmdir $PWD; ocomb why a.txt", 66, "", "deleted\nhint: cd to one that exists\n"),
    ],
)
def test_odd_streams_and_folders(shared_hive, script, code, out, error):
    done = bash(shared_hive, script)
    assert (done.returncode, done.stdout) == (code, out), done.stderr
    assert done.stderr.endswith(error) and done.stderr.count("\n") <= (2 if error else 0), done.stderr


@pytest.mark.parametrize("words", ["log", "log --json", "awake status", "propolis export"])
def test_a_reader_that_has_gone_ends_it_in_silence(shared_hive, words):
    reading, writing = os.pipe()
    os.close(reading)
    done = shared_hive.ocomb(
        *words.split(), check=False, capture_output=False, stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, "")


def test_ctrl_c_ends_a_command_by_its_signal(shared_hive):
    argv = ["ocomb", "bee", "ask", "mia", "true", "--negotiate"]
    with subprocess.Popen(argv, env=shared_hive.env, stdin=subprocess.PIPE, **PIPES) as asking:
        assert any("Enter" in line for line in asking.stderr)
        asking.send_signal(signal.SIGINT)
        assert (asking.wait(), asking.stderr.read()) == (-signal.SIGINT, "")


def asleep(hive):
    return hive.ocomb("awake", "status", check=False).returncode == 3


def test_run_gives_the_reason_when_the_hive_is_stopped(shared_hive):
    running = shared_hive.start("echo half > draft")
    shared_hive.ocomb("awake", "stop")
    said = running.finish()[1]
    assert "the hive was stopped" in said and "held 1 file" in said, said
    assert running.returncode and asleep(shared_hive)


def test_ask_gives_the_reason_when_the_hive_is_stopped(shared_hive):
    argv = ["ocomb", "bee", "ask", "mia", "echo begun; sleep 600"]
    with subprocess.Popen(argv, env=shared_hive.env, **PIPES) as asking:
        assert "begun\n" in asking.stdout
        shared_hive.ocomb("awake", "stop")
        assert "stopped" in asking.stderr.read()
    assert asking.returncode and asleep(shared_hive)
    shared_hive.ocomb("queen", "cancel", "last")


def test_run_says_so_when_the_daemon_dies(shared_hive):
    running = shared_hive.start("true")
    os.kill(shared_hive.pid(), signal.SIGKILL)
    running.wait()
    assert running.returncode == 125
    assert f"hive {shared_hive.name} stopped during cycle" in running.finish()[1]
    until(lambda: not asleep(shared_hive))
