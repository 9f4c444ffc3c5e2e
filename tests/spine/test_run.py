"""`ocomb run` feels like running the command itself."""

import os
import shlex
import signal
import subprocess
import sys
import textwrap

import pytest
from hives import git, until


def shell(hive, script):
    done = subprocess.run(
        ["bash", "-c", script], cwd=hive.honey, env=hive.env, capture_output=True, text=True
    )
    return done.stdout


def test_exit_codes_are_passed_on(hive):
    codes = [hive.sh(script, check=False).returncode for script in ("exit 0", "exit 7", "kill -TERM $$")]
    assert codes == [0, 7, 143]
    missing = hive.ocomb("run", "--", "no-such-program", check=False)
    assert (missing.returncode, "no-such-program" in missing.stderr) == (127, True)
    refused = hive.ocomb("run", "--bee", "nobody", "--", "true", check=False)
    assert (refused.returncode, "there is no bee nobody" in refused.stderr) == (125, True)


def test_a_quiet_command_is_quiet_and_any_bytes_pass(hive):
    data = os.urandom(3 << 20)
    done = hive.ocomb("run", "--", "sh", "-c", 'cat; printf %s "$0" >&2', b"\xff-\n", input=data, text=False)
    assert (done.stdout == data, done.stderr) == (True, b"\xff-\n")


def test_pipes_stream_and_close(hive):
    running = hive.start("true")
    assert running.finish("echo later")[0] == "later\n"
    assert shell(hive, "ocomb run -- yes | head -1; echo ${PIPESTATUS[0]}") == "y\n141\n"
    assert shell(hive, "ocomb run -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1") == "1\n2\n3\n"


def test_input_that_the_command_does_not_read_is_left(hive, tmp_path):
    (tmp_path / "list").write_text("a\nb\n")
    loop = 'while read -r item; do ocomb run -- echo "$item"; done'
    assert shell(hive, f"{loop} < {tmp_path}/list; cat {tmp_path}/list | {loop}") == "a\nb\na\nb\n"


@pytest.mark.parametrize("early", [b"", b"a\n", b"a" * 9000 + b"\n"], ids=["none", "line", "pages"])
def test_input_that_comes_after_the_command_has_closed_its_own_is_left(hive, early):
    reading, writing = os.pipe()
    os.write(writing, early)
    script = f"{'read line;' * bool(early)} exec <&-; echo closed; sleep 1"
    argv = ["ocomb", "run", "--", "sh", "-c", script]
    with subprocess.Popen(argv, env=hive.env, stdin=reading, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        hive.pid()  # Once the daemon answers, it has closed its copy too.
        os.write(writing, b"for the next")
    os.close(writing)
    with open(reading, "rb") as rest:
        assert rest.read() == b"for the next"


def test_input_that_comes_after_the_command_has_read_a_line_is_left(hive):
    reading, writing = os.pipe()
    os.write(writing, b"a\n")
    argv = ["ocomb", "run", "--", "sh", "-c", "read line; echo read; sleep 1"]
    with subprocess.Popen(argv, env=hive.env, stdin=reading, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        os.write(writing, b"b\n")
    os.close(writing)
    with open(reading, "rb") as rest:
        assert rest.read() == b"b\n"


def test_input_that_the_command_has_read_is_taken_even_by_a_slow_thread(hive, tmp_path):
    (tmp_path / "list").write_text("a\nb\n")
    (tmp_path / "slow.py").write_text(
        "import os, time, ocomb.cli\n"
        "os.read = lambda fd, size, read=os.read: time.sleep(0.3 * (fd == 0)) or read(fd, size)\n"
        "ocomb.cli.main()\n"
    )
    hive.sh("true")
    for script in ("read line", "exec >&- 2>&-; sleep 1.5; read line"):
        run = f"{sys.executable} {tmp_path}/slow.py run -- sh -c '{script}'"
        assert shell(hive, f"({run}; cat) < {tmp_path}/list") == "b\n"


def test_a_command_that_enlarges_its_pipe_gets_all_its_input(hive):
    program = (
        "import fcntl, select, sys, time; select.select([0], [], []);"
        "fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 1 << 20); time.sleep(0.3); print(len(sys.stdin.read()))"
    )
    assert hive.ocomb("run", "--", "python3", "-c", program, input="x" * 100_000).stdout == "100000\n"


def test_output_goes_on_to_the_next_reader_of_a_named_pipe(hive, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    first = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    argv = ["ocomb", "run", "--", "sh", "-c", "echo a; read go; echo b"]
    with open(fifo, "wb") as output:
        running = subprocess.Popen(argv, env=hive.env, stdin=subprocess.PIPE, stdout=output)
    os.set_blocking(first, True)
    assert os.read(first, 9) == b"a\n"
    os.close(first)
    hive.pid()  # A while with no reader.
    with open(fifo, "rb") as second:
        running.communicate(b"go\n")
        assert (second.read(), running.returncode) == (b"b\n", 0)


def test_a_file_given_as_input_cannot_be_reopened_for_writing(hive, tmp_path):
    attempt = f"sh -c 'echo changed > /proc/self/fd/0' < {tmp_path}/input"
    (tmp_path / "input").write_text("original\n")
    assert shell(hive, f"ocomb run -- {attempt}; cat {tmp_path}/input") == "original\n"
    assert shell(hive, f"{attempt}; cat {tmp_path}/input") == "changed\n"


def test_everyday_work_needs_no_badge(hive):
    program = textwrap.dedent("""
        import http.server, multiprocessing, threading, urllib.request
        with multiprocessing.Manager() as manager:
            print(manager.list([1])[0])
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(urllib.request.urlopen(f"http://localhost:{server.server_port}/app.py").status)
    """)
    script = f"""
        pwd; test -f "$(mktemp)"; python3 -m venv --without-pip ../.venv; python3 -c {shlex.quote(program)}
        echo new > new.py; git add -A .; git commit -qm Work
    """
    assert hive.sh(script, cwd=hive.honey / "src").stdout.split() == [str(hive.honey / "src"), "1", "200"]
    assert git(hive.honey, "log", "-1", "--format=%an <%ae> %s") == "The Keeper <keeper@example.org> Work"
    assert hive.receipt()["status"] == "done"


def test_git_adds_nothing_that_the_keeper_ignores_everywhere(new_hive, project, tmp_path):
    """Without a manager, the daemon takes the HOME that it is given."""
    (tmp_path / ".config/git").mkdir(parents=True)
    (tmp_path / ".config/git/config").write_text("[user]\nname = Other\nemail = other@example.org\n")
    (tmp_path / ".config/git/ignore").write_text("*.notes\n")
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.gitconfig").write_text("[pull]\nrebase = true\n")
    env = {
        "HOME": str(tmp_path / "home"),
        "XDG_CONFIG_HOME": str(tmp_path / ".config"),
        "XDG_RUNTIME_DIR": str(tmp_path / "none"),
    }
    hive = new_hive(project, "--key-file", tmp_path / "key", env=env)
    (project / "private.notes").write_text("mine\n")
    commit = "touch new; git add -A; git commit -qm Work; git show --name-only --format=%an"
    assert hive.sh(commit).stdout.split() == ["Other", "new"]
    git(project, "config", "core.excludesFile", str(tmp_path / "key"))
    (tmp_path / "home/.gitconfig").write_text("[core]\nexcludesFile = ~/ignored\n")
    (tmp_path / "home/ignored").write_text("*.bak\n")
    assert hive.sh("cat /ocomb/gitignore").stdout == "*.bak\n"


def test_the_projects_activated_programs_come_first(hive):
    program = hive.honey / ".venv/bin/python3"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\necho the project has its own\n")
    program.chmod(0o755)
    hive.env["PATH"] = f"{program.parent}:/opt/elsewhere:{hive.env['PATH']}"
    said = hive.sh("python3 -V; echo $PATH").stdout
    assert (said.splitlines()[0], "elsewhere" in said) == ("the project has its own", False)


def test_a_word_that_is_not_utf8_does_not_break_the_receipt(hive):
    assert hive.ocomb("run", "--", b"no-\xff", check=False, text=False).returncode == 127
    os.mkdir(folder := bytes(hive.honey) + b"/caf\xe9")
    assert hive.sh("touch here", cwd=folder, text=False).returncode == 0
    assert (hive.receipt()["status"], os.listdir(folder)) == ("done", [b"here"])


def test_the_environment_is_built_and_home_lasts(hive):
    hive.env["MY_TOKEN"] = "not for cells"
    assert "not for cells" not in hive.sh("env; cat /proc/1/environ || true; echo kept > ~/note").stdout
    assert hive.sh("cat ~/note").stdout == "kept\n"
    assert hive.sh("cat ~/note", "--net", "*", check=False).returncode == 1


@pytest.mark.parametrize("path", ["~", "/", "/run/user", "{hives}"])
def test_no_badge_shows_the_hive_or_the_bus(hive, path):
    refused = hive.sh("true", "--read", path.format(hives=hive.root.parent), check=False)
    assert (refused.returncode, "would show" in refused.stderr) == (125, True)


def test_signals_reach_the_command(hive):
    running = hive.start("trap 'echo caught; exit 5' INT")
    running.send_signal(signal.SIGINT)
    assert (running.stdout.read(), running.wait()) == ("caught\n", 5)


def test_the_cycle_ends_if_the_client_dies(hive):
    running = hive.start("echo half > draft; sleep 98765 &")
    running.kill()
    until(lambda: hive.receipt()["status"] != "flying")
    assert (hive.receipt()["status"], hive.receipt()["harvest"]) == ("interrupted", "held")
    assert subprocess.run(["pgrep", "-fx", "sleep 98765"]).returncode == 1


def test_a_terminal_has_job_control_a_tty_and_a_size(hive, terminal):
    terminal.open(hive, "ocomb run -- bash --norc; echo left with $?; sleep 100")
    terminal.type("echo tty-$((1 + 1)) > /dev/tty; stty size", until="24 80")
    assert "tty-2" in terminal.screen()
    terminal.resize(100, 30)
    terminal.type("until [ \"$(stty size)\" = '30 100' ]; do sleep .1; done; echo re''sized", until="resized")
    terminal.type("sh -c 'echo sleep\"\"ing; exec sleep 500'", until="sleeping")
    terminal.press("C-z", until="Stopped")
    terminal.type("bg; sh -c 'echo sec\"\"ond; exec sleep 600'", until="second")
    terminal.press("C-c")
    terminal.type("echo status $?; jobs", until="Running")
    assert "status 130" in terminal.screen()
    terminal.type("exit 3", until="left with 3")
